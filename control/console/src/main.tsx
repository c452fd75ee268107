import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { SWRConfig } from "swr";

import { App } from "./App";
import { applyTheme } from "./theme";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/components.css";
import "./styles/data.css";

applyTheme();
createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <SWRConfig value={{ shouldRetryOnError: false, dedupingInterval: 0 }}>
      <App />
    </SWRConfig>
  </StrictMode>,
);
