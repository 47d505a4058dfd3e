// The page's words.

import { en } from "./en.js";
import { language } from "./format.js";
import { pt } from "./pt.js";

export const t = language === "pt-BR" ? pt : en;

/**
 * Words a piece of advice or an effect by its kind.
 * @template D
 * @template {keyof D} K
 * @param {Wording<D>} wording
 * @param {{ kind: K } & D[K]} item
 */
export const say = (wording, item) => wording[item.kind](item);
