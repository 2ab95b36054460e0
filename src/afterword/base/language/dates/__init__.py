"""Finds English time phrases and resolves them to whole days.

Date libraries parse a date that is already isolated. None that is maintained finds periods
and their prepositions in running text, so the grammar is here and dateutil does the arithmetic.
"""

from afterword.base.language.dates.phrases import Phrase, find_phrases, mentions_past, tense

__all__ = ["Phrase", "find_phrases", "mentions_past", "tense"]
