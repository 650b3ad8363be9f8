// Numbers and times as text. Infinities and NaN arrive as text already, and an unknown value as null.

function formatted(value, options) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return value;
  // Adding 0 turns -0 into 0.
  return (value + 0).toLocaleString("en-US", options);
}

export const whole = (value) => formatted(value, { maximumFractionDigits: 0 });
export const precise = (value) => formatted(value, { maximumSignificantDigits: 6 });
export const rough = (value) => formatted(value, { maximumSignificantDigits: 4 });
export const compact = (value) => formatted(value, { maximumSignificantDigits: 3, notation: "compact" });
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
