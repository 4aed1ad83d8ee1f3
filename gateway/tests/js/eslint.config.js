// Run from the repository's root, so that it covers the client and the demo page as well as these tests.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["client/**", "examples/dovecot/**", "gateway/assets/**"], languageOptions: { globals: globals.browser } },
  { files: ["gateway/tests/js/**"], languageOptions: { globals: globals.node } },
];
