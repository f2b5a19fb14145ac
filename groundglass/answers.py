"""When two replies are the same answer."""

import re
import unicodedata
from collections.abc import Sequence

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_UNITS.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), start=2)
}
_NUMBER_WORD = re.compile(
    rf"\b(?:({'|'.join(_TENS.split())})[ -]({'|'.join(_UNITS.split()[1:10])})|({'|'.join(_NUMBERS)}))\b"
)
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])")
_TRAILING_ZEROS = re.compile(r"(?<![\d.])(\d+\.\d*?)0+(?!\d|\.\d)")
_LEAD_IN = re.compile(r"^\W*(?:the )?(?:correct |final )?answer(?: is\b\s*:?|\W*?:|\s*$)", re.IGNORECASE)
# "No parking" and "No. 5" are not a no.
_YES_NO = re.compile(r"\W*(yes|no)(?:\W*$|\s*[,;:!\u2014]|\.(?!\s*\d)| - | (?:there|it|this|that|they|the|he|she|i)\b)")
# "A dog" does not choose option A.
_LETTER = re.compile(r"\W*(?:option |choice )?\W*([a-z])(?:\W*$|[).:,\]*]+\s|\s*\n| - | \(| is\b)", re.IGNORECASE)
_ARTICLES = ("a", "an", "the")
_MEANINGFUL_PUNCTUATION = "%#&@/"


def normalise(reply: str, options: Sequence[str] = ()) -> str:
    """The form in which replies are compared. A reply that chooses an option becomes that option's text."""
    return chosen_option(reply, options) or _normalise_text(reply)


def chosen_option(reply: str, options: Sequence[str]) -> str | None:
    """The option that a reply names by its letter or by its text, if it names exactly one."""
    if not options:
        return None
    bare = _LEAD_IN.sub("", reply).strip()
    if letter := _LETTER.match(bare):
        index = ord(letter[1].casefold()[0]) - ord("a")
        if index < len(options):
            return options[index]
    if bare in options:
        return bare
    text = _normalise_text(reply)
    texts = {option: _normalise_text(option) for option in options}
    named = [option for option, own in texts.items() if own == text]
    # A sentence that ends in an option chooses it, unless it also denies something.
    if not named and not re.search(r"\b(not|no|neither|or)\b|n't", text):
        mentioned = [option for option, own in texts.items() if f" {own} " in f" {text} "]
        named = mentioned if len(mentioned) == 1 and text.endswith(texts[mentioned[0]]) else []
    return named[0] if len(named) == 1 else None


def _normalise_text(reply: str) -> str:
    text = unicodedata.normalize("NFC", _LEAD_IN.sub("", reply)).casefold().strip()
    if verdict := _YES_NO.match(text):
        return verdict[1]
    text = _NUMBER_WORD.sub(lambda match: str(sum(_NUMBERS[word] for word in match.groups() if word)), text)
    text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    text = _TRAILING_ZEROS.sub(lambda match: match[1].rstrip("."), text)
    text = re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", " ", text)
    words = [word for word in map(_trim_punctuation, text.split()) if word]
    if len(words) > 1 and words[0] in _ARTICLES:
        del words[0]
    return " ".join(words)


def _trim_punctuation(word: str) -> str:
    """Trim the ends only, so that 1.5 stays apart from 15, and keep what belongs to the value: -5, .5, A-."""
    marks = "".join(c for c in word if unicodedata.category(c).startswith("P") and c not in _MEANINGFUL_PUNCTUATION)
    if not word.strip(marks):
        return ""
    word = word.rstrip(marks.replace("-", ""))
    while word[0] in marks and not re.match(r"-?\.?\d", word):
        word = word[1:]
    return "0" + word if re.match(r"\.\d", word) else word
