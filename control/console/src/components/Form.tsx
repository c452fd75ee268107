// Forms, and the dialogs that hold them.

import { isValidElement, useEffect, useId, useRef, useState, type ComponentProps, type ReactNode } from "react";

import { ErrorNote } from "./States";

export interface Action<Input> {
  run: (input: Input) => void;
  isBusy: boolean;
  error?: Error;
}

export function useAction<Input = void>(perform: (input: Input) => Promise<unknown>): Action<Input> {
  const [state, setState] = useState<{ isBusy: boolean; error?: Error }>({ isBusy: false });
  const run = (input: Input): void => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    perform(input).then(
      () => setState({ isBusy: false }),
      (error: Error) => setState({ isBusy: false, error }),
    );
  };
  return { ...state, run };
}

/** A field's text. That of an absent field or an unticked box is empty. */
export type Values = (name: string) => string;

interface FormProps {
  submit: string;
  onSubmit: (value: Values) => Promise<unknown>;
  isDangerous?: boolean;
  onCancel?: () => void;
  children?: ReactNode;
}

export function Form({ submit, onSubmit, isDangerous, onCancel, children }: FormProps): ReactNode {
  const action = useAction(async (data: FormData) => onSubmit((name) => String(data.get(name) ?? "")));
  return (
    <form
      className="stack"
      onSubmit={(event) => {
        event.preventDefault();
        action.run(new FormData(event.currentTarget));
      }}
    >
      {children}
      <ErrorNote error={action.error} />
      <div className="row end">
        {onCancel && (
          <button type="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button className={isDangerous ? "danger" : "primary"} aria-busy={action.isBusy}>
          {submit}
        </button>
      </div>
    </form>
  );
}

interface Labelled {
  label: string;
  hint?: string;
}

export function Field({ label, hint, ...input }: Labelled & ComponentProps<"input">): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input id={id} aria-describedby={hint && `${id}-hint`} autoComplete="off" spellCheck={false} {...input} />
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

type Option = string | [value: string, label: string];

export function Choice({
  label,
  hint,
  options,
  ...select
}: Labelled & { options: Option[] } & ComponentProps<"select">): ReactNode {
  const id = useId();
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <select id={id} aria-describedby={hint && `${id}-hint`} {...select}>
        {pairs.map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </select>
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export function Check({ label, ...input }: { label: string } & ComponentProps<"input">): ReactNode {
  return (
    <label className="check">
      <input type="checkbox" {...input} /> {label}
    </label>
  );
}

interface DialogProps {
  title: string;
  onClose: () => void;
  children?: ReactNode;
}

export function Dialog({ title, onClose, children }: DialogProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => opener?.focus();
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <div className="stack">
        <h2>{title}</h2>
        {children}
      </div>
    </dialog>
  );
}

type FormDialogProps = DialogProps &
  Omit<FormProps, "onSubmit"> & {
    /** An element that it resolves to takes the form's place. Otherwise the dialog closes. */
    onSubmit: (value: Values) => Promise<unknown>;
    /** What must be typed to go ahead. */
    confirm?: string;
  };

export function FormDialog({ title, onClose, onSubmit, confirm, children, ...form }: FormDialogProps): ReactNode {
  const [outcome, setOutcome] = useState<ReactNode>();
  const submit = async (value: Values): Promise<void> => {
    if (confirm !== undefined && value("confirm") !== confirm) throw new Error(`Type ${confirm} to go ahead.`);
    const shown = await onSubmit(value);
    if (isValidElement(shown)) setOutcome(shown);
    else onClose();
  };
  return (
    <Dialog title={title} onClose={onClose}>
      {outcome ? (
        <>
          {outcome}
          <div className="row end">
            <button className="primary" autoFocus onClick={onClose}>
              Done
            </button>
          </div>
        </>
      ) : (
        <Form isDangerous={confirm !== undefined} {...form} onSubmit={submit} onCancel={onClose}>
          {children}
          {confirm !== undefined && <Field label={`Type ${confirm} to confirm`} name="confirm" required />}
        </Form>
      )}
    </Dialog>
  );
}

interface OpenerProps extends Omit<FormDialogProps, "onClose" | "submit" | "title"> {
  label: string;
  title?: string;
  submit?: string;
  look?: "primary" | "quiet";
}

/** A button that opens a form. */
export function FormButton({ label, title = label, submit = label, look, ...dialog }: OpenerProps): ReactNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button className={look} onClick={() => setOpen(true)}>
        {label}
      </button>
      {isOpen && <FormDialog {...dialog} title={title} submit={submit} onClose={() => setOpen(false)} />}
    </>
  );
}
