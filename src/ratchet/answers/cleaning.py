"""A reply as plain text: no reasoning, one spelling for each sign, and no JSON or Markdown."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ratchet.answers.reasoning import without_reasoning

# How the languages of MGSM and MMMLU announce an answer. Words are separated by commas.


class Language(NamedTuple):
    answer: str
    copula: str
    """What joins that word to the answer, as "is" does."""
    right: str
    """Its words for "final" and "correct"."""
    wrong: str
    question: str


LANGUAGES = {
    "Arabic": Language(
        "الإجابة, الاجابة, إجابة, الجواب", "هي, هو", "النهائية, الصحيحة, الصحيح", "الخاطئة", "سؤال"
    ),
    "Bengali": Language("উত্তর, উত্তরটি", "হল, হলো, হচ্ছে", "সঠিক, চূড়ান্ত", "ভুল", "প্রশ্ন"),
    "Chinese": Language(
        "答案, 答", "是, 为, 為, 选, 应该是", "最终, 正确", "错误, 錯誤", "问题, 問題"
    ),
    "English": Language(
        "answer, answers",
        "is, are, must be, should be, would be, will be",
        "final, correct, right, best",
        "incorrect, wrong, false, tempting, previous, earlier, original, initial, other",
        "Q, Question, Problem, Exercise, Passage, User, Human",
    ),
    "French": Language("réponse", "est", "finale, correcte, bonne", "mauvaise", "Question"),
    "German": Language("antwort", "ist, lautet", "endgültige, richtige", "falsche", "Frage"),
    "Hindi": Language("उत्तर, जवाब", "है", "सही, अंतिम", "गलत", "प्रश्न"),
    "Indonesian": Language("jawaban, jawabannya", "adalah", "akhir, yang benar", "", "Pertanyaan"),
    "Italian": Language("risposta", "è", "finale, corretta, giusta", "", "Domanda"),
    "Japanese": Language("答え, 回答, 解答, 正解", "は", "最終", "不", "問題, 質問"),
    "Korean": Language("정답, 답변, 답", "은, 는", "최종", "오", "질문, 문제"),
    "Portuguese": Language("resposta", "é", "final, correta, certa", "", "Pergunta"),
    "Russian": Language("ответ", "это, равен", "правильный, итоговый", "неправильный", "Вопрос"),
    "Spanish": Language("respuesta", "es", "final, correcta", "", "Pregunta"),
    "Swahili": Language("jibu", "ni", "sahihi, la mwisho", "", "Swali"),
    "Telugu": Language("సమాధానం, జవాబు", "", "సరైన, తుది", "తప్పు", "ప్రశ్న"),
    "Thai": Language("คำตอบ", "คือ", "ที่ถูกต้อง, สุดท้าย", "", "โจทย์, คำถาม"),
    "Yoruba": Language("ìdáhùn, idahun", "ni", "tó tọ́", "", "Ìbéèrè"),
}
"""`wrong` has only the words that come before `answer`. One after it parts it from its copula."""


def any_word(part: str) -> str:
    """A pattern for every language's words in that part, spelt as a cleaned reply has them."""
    words = {word for each in LANGUAGES.values() for word in getattr(each, part).split(", ")}
    spelt = (unicodedata.normalize("NFKC", word) for word in words if word)
    longest_first = sorted(spelt, key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(map(re.escape, longest_first))})"


# Cleaning a reply.

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

LONGEST_LINE = 5000
"""A longer line keeps its emphasis, since the parser's time grows faster than a line does."""
BROKEN_OBJECTS = 8
"""After so many braces that open no valid JSON, the rest of a reply is taken for prose."""

_SIGNS = str.maketrans(
    dict.fromkeys("−–‒‐‑﹣", "-")
    | dict.fromkeys("“”„«»「」『』", '"')
    | dict.fromkeys("‘’‚ʼ", "'")
    | {"。": ". ", "।": ".", "、": ",", "،": ",", "٫": ".", "٬": ",", "⁄": "/"}
)
_RAISED = re.compile("([⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+)")
_WOULD_JOIN_DIGITS = re.compile(r"(?<=\d)(?:[¼-¾⅐-⅞]|(?=[₀-₉])(?<![₀-₉]))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff]")

_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")  # from a model that is run as a command
_OBJECT = re.compile(r"""\{\s*+["']""")
_PYTHON_DICT = re.compile(r"\{\s*+'[^{}]{1,2000}+\}")
_ANSWER_FIELD = re.compile(
    rf"(?P<right>{any_word('right')}[ _]?)?(?:{any_word('answer')}|verdict)", re.I
)
_LATEX_ESCAPE = re.compile(r"[\b\f\t\r](?=[a-z]{2})")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)

_HAS_BLOCKS = re.compile(r"^ {0,3}(?:#|```|~~~)|\n *+(?:[>|]|---|===)", re.M)
_HAS_SPANS = re.compile(r"[*_`]")
_OPERAND = re.compile(r"[A-Za-z0-9)\]}^\\]")
_SPECIAL_NAME = re.compile(r"[a-z_]+")
_STRAY_BOLD = re.compile(r"(?<![\w)}*] )(?<![0-9A-Za-z)}*])\*\*++|(?<![\s*])\*\*++(?![\w({-])")


def cleaned(reply: str) -> str:
    said = without_reasoning(_COLOUR.sub("", reply) if "\x1b" in reply else reply)
    said = _without_json(said)
    said = normalised(said)
    return _without_markdown(said.strip().replace("\r\n", "\n")).strip()


def normalised(text: str) -> str:
    """NFKC, with ASCII digits, hyphens and quotes. NFKC alone makes 52 of 5², and 21/2 of 2½."""
    if text.isascii():
        return text
    text = _INVISIBLE.sub("", text)
    text = _WOULD_JOIN_DIGITS.sub(lambda found: f" {found[0]}" if found[0] else "_", text)
    pieces = _RAISED.split(text)
    pieces[::2] = [unicodedata.normalize("NFKC", piece) for piece in pieces[::2]]
    text = "".join(pieces).translate(_SIGNS)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def json_objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Where each starts and ends, and what it holds. Numbers stay as they were written."""
    place, broken = 0, 0
    while broken < BROKEN_OBJECTS and (brace := _OBJECT.search(text, place)):
        try:
            fields, place = _decoded(text, brace.start())
            yield brace.start(), place, fields
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            place, broken = brace.end(), broken + 1


def _decoded(text: str, start: int) -> tuple[dict[str, Any], int]:
    """Models also write an object as Python prints one."""
    if not (printed := _PYTHON_DICT.match(text, start)):
        return _JSON.raw_decode(text, start)
    with warnings.catch_warnings(action="ignore"):
        return _JSON.decode(json.dumps(ast.literal_eval(printed[0]))), printed.end()


def _without_json(text: str) -> str:
    """An object with an answer becomes a line for each field, and announces that answer last."""
    pieces, copied = [], 0
    for start, end, fields in json_objects(text):
        if lines := _announcement(fields):
            pieces += [text[copied:start], f"\n{lines}\n"]
            copied = end
    return "".join([*pieces, text[copied:]])


def _announcement(fields: dict[str, Any], levels: int = 3) -> str | None:
    named = {name: found for name in fields if (found := _ANSWER_FIELD.fullmatch(name))}
    if not named:
        inner = (value for value in fields.values() if isinstance(value, dict) and levels)
        return next(filter(None, (_announcement(value, levels - 1) for value in inner)), None)
    chosen = max(reversed(named), key=lambda name: bool(named[name]["right"]))
    others = [f"{name}: {_written(value)}" for name, value in fields.items() if name != chosen]
    return "\n".join([*others, f"Answer: {_written(fields[chosen])}"])


def _written(value: Any) -> str:
    """A model that leaves out an escape turns the `\\f` of `\\frac` into a control character."""
    if isinstance(value, str):
        return _LATEX_ESCAPE.sub(lambda found: json.dumps(found[0])[1:-1], value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(map(_written, value))
    return json.dumps(value, ensure_ascii=False)


@cache
def _markdown() -> "MarkdownIt":
    """Lists, links and escapes stay as they are written, since "12." and "\\{1\\}" are answers."""
    from markdown_it import MarkdownIt

    blocks = ["blockquote", "fence", "heading", "hr", "lheading", "table"]
    return MarkdownIt("zero").enable([*blocks, "backticks", "emphasis"]).disable("inline")


def _without_markdown(text: str) -> str:
    if not _HAS_BLOCKS.search(text):
        return _without_spans(text)
    pieces = []
    for token in _markdown().parse(text):
        match token.type:
            case "inline":
                pieces.append(_without_spans(token.content))
            case "fence":
                pieces.append(f"{token.content or token.info}\n")
            case "heading_open" if token.markup == "####":  # GSM8K announces its answers so
                pieces.append("#### ")
            case "td_close" | "th_close":
                pieces.append(" | ")
            case "tr_close":
                pieces[-1] = "\n"
            case "paragraph_close" | "heading_close" | "table_close":
                pieces.append("\n\n")
    return "".join(pieces)


def _without_spans(text: str) -> str:
    if not _HAS_SPANS.search(text):
        return text
    return _STRAY_BOLD.sub("", "\n".join(map(_plain_line, text.split("\n"))))


def _plain_line(line: str) -> str:
    """Emphasis that opens straight after an operand is arithmetic, as in 2*3*4."""
    if len(line) > LONGEST_LINE or not _HAS_SPANS.search(line):
        return line
    parser = _markdown()
    tokens = [t for t in parser.inline.parse(line, parser, {}, []) if t.content or t.markup]
    pieces, closings = [" "], []
    for place, token in enumerate(tokens):
        if token.nesting == 1:
            inside = tokens[place + 1].content
            is_name = token.markup == "__" and _SPECIAL_NAME.fullmatch(inside)
            is_text = is_name or _OPERAND.match(pieces[-1][-1])
            closings.append(token.markup if is_text else "")
            piece = closings[-1]
        else:
            piece = closings.pop() if token.nesting else token.content
        pieces += [piece] if piece else []
    return "".join(pieces[1:])
