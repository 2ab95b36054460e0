"""Reads the numbers in a text, so that "dos", "两" and "2" are known for the same one."""

import re
import unicodedata
from collections.abc import Iterator

from afterword.base.language import words
from afterword.base.language.dates.vocabulary import NUMBERS

_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
# Each line counts up from one. Larger numbers are mostly typed in digits.
_COUNTING = (
    NUMBERS,
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
    "once twice",
    "a/an couple/pair/both/twins triplets",
    "ein/eine/einen/eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
    "un/une deux trois quatre cinq six sept huit neuf dix onze douze",
    "uno/una dos tres cuatro cinco seis siete ocho nueve diez once doce",
    "uno due tre quattro cinque sei sette otto nove dieci undici dodici",
    "um/uma dois/duas três quatro cinco seis sete oito nove dez onze doze",
    "een twee drie vier vijf zes zeven acht negen tien elf twaalf",
    "jeden/jedno dwa/dwie/dwoje trzy/troje cztery pięć sześć siedem osiem dziewięć dziesięć",
    "bir iki üç dört beş altı yedi sekiz dokuz",
    "один/одна два/две/двое три/трое четыре/четверо пять шесть семь восемь девять десять",
    "한/하나 두/둘 세/셋 네/넷 다섯 여섯 일곱 여덟 아홉 열",
)
# Each line counts from twenty to ninety. An ending that changes in compounds is left off.
_COUNTING_BY_TENS = (
    "zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig",
    "vingt trente quarante cinquante soixante septante huitante nonante",
    "veint treinta cuarenta cincuenta sesenta setenta ochenta noventa",
    "vent trent quarant cinquant sessant settant ottant novant",
    "vinte trinta quarenta cinquenta sessenta setenta oitenta noventa",
    "twintig dertig veertig vijftig zestig zeventig tachtig negentig",
    "двадцать тридцать сорок пятьдесят шестьдесят семьдесят восемьдесят девяносто",
)
# Words that stand for a number, as "half past seven" does for 7:30.
_IMPLIED = {
    "half": (30, 50),
    "quarter": (15, 25, 45),
    "noon": (12,),
    "midday": (12,),
    "midnight": (12,),
    "fortnight": (2, 14),
    "decade": (10,),
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "grand": 1000, "million": 10**6}
_SUFFIXES = {"k": 1000, "m": 10**6, "万": 10**4, "千": 1000, **_SCALES}
_DIGITS = re.compile(r"\d+(?:[.,:/'’-]\d+)*")
_SPACED_DIGITS = re.compile(r"\d+(?:[ .,()-]{1,2}\d+)+")
_SCALED = re.compile(rf"(\d{{1,9}}(?:[.,]\d{{1,3}})?) ?({'|'.join(_SUFFIXES)})(?![a-z])", re.I)
_HAN = re.compile("[〇零一二两兩三四五六七八九十百千万]{1,12}")
_ENGLISH_VALUES = {word: value for value, word in enumerate(NUMBERS.split(), 1)} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_SPELLINGS = [
    (words.words(spelling)[0].text, value)
    for line in _COUNTING
    for value, spellings in enumerate(line.split(), 1)
    for spelling in spellings.split("/")
]
_TENS_SPELLINGS = [
    (words.words(spelling)[0].text, 10 * value)
    for line in _COUNTING_BY_TENS
    for value, spelling in enumerate(line.split(), 2)
]


def _plain(digits: str) -> str:
    """Return the digits alone, in ASCII and with no leading zero."""
    return "".join(str(int(one)) for one in digits if one.isdecimal()).lstrip("0") or "0"


def _parts(written: str) -> set[str]:
    return set(map(_plain, re.findall(r"\d+", written)))


def in_english_words(text: str) -> Iterator[int]:
    """Yield each number that is spelled out in English, such as "two hundred and five"."""
    total = group = 0
    for word in (*(one.text for one in words.words(text)), ""):
        value = _ENGLISH_VALUES.get(word)
        # "Twenty one" is one number, and "two three" is two.
        if value and group % (10 if value < 10 else 100):
            yield total + group
            total = group = 0
        if value:
            group += value
        elif scale := _SCALES.get(word):
            group = (group or 1) * scale
            total, group = (total + group, 0) if scale >= 1000 else (total, group)
        elif (total or group) and (word != "and" or group % 100):
            yield total + group
            total = group = 0


def _in_han(numeral: str) -> int:
    total = digit = 0
    for character in numeral:
        value = 2 if character in "两兩" else int(unicodedata.numeric(character))
        if value < 10:
            digit = 10 * digit + value
        elif value == 10**4:
            total, digit = (total + digit or 1) * value, 0
        else:
            total, digit = total + (digit or 1) * value, 0
    return total + digit


def _in_compounds(spoken: list[str]) -> Iterator[int]:
    """Yield the numbers spelled as tens and units, as in "trentacinque" or "treinta y cinco"."""
    units = {spelling: value for spelling, value in _SPELLINGS if value < 10}
    for place, word in enumerate(spoken):
        for spelling, tens in _TENS_SPELLINGS:
            before, found, after = word.partition(spelling)
            # German and Dutch put the unit first, and Italian and Spanish add a vowel before it.
            joined = {re.sub("(?:und|en)$", "", before), after, after[1:]} & units.keys()
            if found and (joined or (not before and after in ("", "a", "e", "i"))):
                yield tens
                near = joined or units.keys() & spoken[place + 1 : place + 3]
                yield from (tens + units[one] for one in near)


def stated(text: str) -> set[str]:
    """Return every number that a text can be read as giving, in plain digits."""
    written = [*_DIGITS.findall(text), *_SPACED_DIGITS.findall(text)]
    found = {*map(_plain, written), *_parts(text)}
    spoken = [word.text for word in words.words(text)]
    values = [value for spelling, value in _SPELLINGS if spelling in spoken]
    values += [*in_english_words(text), *_in_compounds(spoken), *map(_in_han, _HAN.findall(text))]
    values += [value for word in spoken for value in _IMPLIED.get(word, ())]
    for year in re.findall(r"(?:['’]|\bin )(\d\d)\b", text):
        values += [1900 + int(year), 2000 + int(year)]
    for amount, suffix in _SCALED.findall(text):
        values.append(round(float(amount.replace(",", ".")) * _SUFFIXES[suffix.casefold()]))
    return found | set(map(str, values))


def missing(text: str, known: set[str]) -> list[str]:
    """Return the numbers that a text gives in digits and that are not among the `known`."""
    scaled = {amount for amount, suffix in _SCALED.findall(text) if stated(amount + suffix) & known}

    def is_known(written: str) -> bool:
        # "3pm" may be written "15:00", and "900" as "900.00".
        if clock := re.fullmatch(r"(\d\d?):(\d\d)", written):
            hours = {str((int(clock[1]) + shift) % 24) for shift in (0, 12)}
            return bool(hours & known) and _plain(clock[2]) in {*known, "0"}
        if re.search(rf"\b{re.escape(written)} ?pm\b", text, re.I) and len(written) <= 2:
            return bool({_plain(written), _plain(str(int(_plain(written)) + 12))} & known)
        whole = re.sub(r"[.,]00?$", "", written)
        return _plain(whole) in known or _parts(whole) <= known or written in scaled

    return [written for written in _DIGITS.findall(text) if not is_known(written)]
