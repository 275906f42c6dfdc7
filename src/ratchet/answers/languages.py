"""How the languages of MGSM and MMMLU announce an answer. Words are separated by commas."""

import re
import unicodedata
from typing import NamedTuple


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
