import js from "@eslint/js";
import globals from "globals";

// Its patterns are from the project's root, where `run` starts it, so that it reaches the console's script too.
export default [
  js.configs.recommended,
  { files: ["interop/**"], languageOptions: { globals: globals.node } },
  { files: ["crates/**"], languageOptions: { globals: globals.browser } },
];
