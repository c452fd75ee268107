// Text to copy.

import { Check, Copy } from "lucide-react";
import { useRef, useState, type ReactNode } from "react";

export function Code({ label, text }: { label: string; text: string }): ReactNode {
  const block = useRef<HTMLPreElement>(null);
  const [copied, setCopied] = useState<string>();
  const copy = async (): Promise<void> => {
    // Without TLS a page has no clipboard, so the text is selected for the user to copy.
    if (!isSecureContext) return getSelection()?.selectAllChildren(block.current as Node);
    await navigator.clipboard.writeText(text);
    setCopied(text);
  };
  return (
    <div className="code" role="group" aria-label={label}>
      <pre ref={block}>{text}</pre>
      <button className="quiet" aria-label={copied === text ? "Copied" : "Copy"} onClick={copy}>
        {copied === text ? <Check /> : <Copy />}
      </button>
    </div>
  );
}

export function Secret({ label, text }: { label: string; text: string }): ReactNode {
  return (
    <>
      <p>Copy the {label} now. It cannot be shown again.</p>
      <Code label={label} text={text} />
    </>
  );
}
