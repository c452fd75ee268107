import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: "error" } },
  // Some of their functions run in the page.
  { files: ["**/console/*.mjs"], languageOptions: { globals: globals.browser } },
];
