// CodeMirror, set up for PostgreSQL.

import { autocompletion, closeBrackets, completeFromList, ifNotIn } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { PostgreSQL, sql, type SQLNamespace } from "@codemirror/lang-sql";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { Compartment } from "@codemirror/state";
import { drawSelection, EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { useEffect, useEffectEvent, useImperativeHandle, useRef, type ReactNode, type Ref } from "react";

import type { Table } from "../../api/schema";

/** The text to run, and where it starts in the editor. */
export interface Excerpt {
  text: string;
  from: number;
}

export interface EditorHandle {
  /** The selection, or else everything. */
  excerpt: () => Excerpt;
  replace: (text: string) => void;
  /** Underlines the word at `position`, which the server counts in characters from 1. Without one, clears the mark. */
  mark: (excerpt: Excerpt, message?: string, position?: number) => void;
}

interface Props {
  ref: Ref<EditorHandle>;
  initial: string;
  tables?: Table[];
  onChange: (text: string) => void;
  onRun: () => void;
}

const NOT_NAMES = ["String", "LineComment", "BlockComment", "QuotedIdentifier", "CompositeIdentifier", "."];
const language = new Compartment();

function namespace(tables: Table[]): SQLNamespace {
  // A dot in a name would otherwise part two levels.
  const level = (name: string): string => name.replaceAll(".", "\\.");
  const pair = ({ schema, name, columns }: Table): [string, string[]] => [
    `${level(schema)}.${level(name)}`,
    columns.map((column) => column.name),
  ];
  return Object.fromEntries(tables.map(pair));
}

export function Editor({ ref, initial, tables, onChange, onRun }: Props): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView>(null);
  const firstText = useEffectEvent(() => initial);
  const changed = useEffectEvent(onChange);
  const run = useEffectEvent(onRun);
  useEffect(() => {
    const view = new EditorView({
      parent: box.current as HTMLElement,
      doc: firstText(),
      extensions: [
        EditorView.cspNonce.of(document.querySelector<HTMLElement>("meta[name=style-nonce]")?.nonce ?? ""),
        EditorView.contentAttributes.of({ "aria-label": "SQL", tabindex: "0" }),
        EditorView.updateListener.of((update) => update.docChanged && changed(update.state.doc.toString())),
        keymap.of([{ key: "Mod-Enter", run: () => (run(), true) }, ...defaultKeymap, ...historyKeymap]),
        language.of([]),
        placeholder("SELECT now();"),
        syntaxHighlighting(classHighlighter),
        [lineNumbers(), history(), drawSelection(), bracketMatching(), closeBrackets(), autocompletion()],
      ],
    });
    editor.current = view;
    view.focus();
    return () => view.destroy();
  }, []);
  useEffect(() => {
    const support = sql({
      dialect: PostgreSQL,
      schema: namespace(tables ?? []),
      defaultSchema: "public",
      upperCaseKeywords: true,
    });
    // Before its table is named, a column could be any table's.
    const names = new Set(tables?.flatMap(({ columns }) => columns.map(({ name }) => name)));
    const columns = [...names]
      .filter((name) => /^[a-z_][a-z0-9_]*$/.test(name))
      .map((label) => ({ label, type: "property" }));
    const anyColumn = support.language.data.of({ autocomplete: ifNotIn(NOT_NAMES, completeFromList(columns)) });
    editor.current?.dispatch({ effects: language.reconfigure([support, anyColumn]) });
  }, [tables]);
  useImperativeHandle(ref, () => ({
    excerpt() {
      const { state } = editor.current as EditorView;
      const { from, to } = state.selection.main.empty ? { from: 0, to: state.doc.length } : state.selection.main;
      return { text: state.sliceDoc(from, to), from };
    },
    replace(text) {
      editor.current?.dispatch({ changes: { from: 0, to: editor.current.state.doc.length, insert: text } });
      editor.current?.focus();
    },
    mark({ text, from: start }, message = "", position) {
      const view = editor.current;
      if (!view) return;
      if (!position || view.state.sliceDoc(start, start + text.length) !== text) {
        return view.dispatch(setDiagnostics(view.state, []));
      }
      const from = start + [...text].slice(0, position - 1).join("").length;
      const to = view.state.wordAt(from)?.to ?? Math.min(from + 1, view.state.doc.length);
      view.dispatch(setDiagnostics(view.state, [{ from, to, severity: "error", message }]), {
        effects: EditorView.scrollIntoView(from),
      });
    },
  }));
  return <div ref={box} className="editor" />;
}
