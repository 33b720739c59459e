// ESLint configuration for the dashboard and its tooling.
import js from "@eslint/js";
import globals from "globals";

const htmlInjectionSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "This property allows HTML injection: use createElement() from ui/dom.js.",
}));

export default [
  { ignores: ["**/vendor/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "smart"],
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...htmlInjectionSinks],
    },
  },
  { languageOptions: { globals: globals.browser } },
  { files: ["web/**"], languageOptions: { globals: globals.node } },
];
