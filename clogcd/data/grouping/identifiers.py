"""Normalizes IDs, detects placeholders, and classifies the names of ID columns."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from clogcd.utils.text import normalize_text

PLACEHOLDER = re.compile(
    r"#(n/?a|nv|nd|ref|value|wert|name|null|num|div/0|n/d)[!?]?|-1|-9{2,}|[\W_]*"
    r"(n[/.]?[ad]|n[/.]?k|k\.a|nan|nat|null|nil|none|unk|unknown|unbekannt|inconnu|desconocido|missing|blank|empty|tbd"
    r"|undefined|unspecified|not_?(available|applicable|known|given|recorded|specified|provided)|no_?(id|data)"
    r"|anon(ym(ous|i[sz]ed))?(patient|0{3,})?|de-?identified|redacted|removed|x{3,}|未知|不明|无)?[\W_]*"
)
PATIENT_WORDS = (
    r"patient(en)?|pa[cz]iente?|pacjent|subject|subj|participant|proband(en)?|person|individual|donor|animal"
    r"|mouse|(hospital|record) (no|number)|mrn|pid|患者|病人|受试者|환자|пациента?"
)
# Abbreviations count only as whole words: `pt` also ends `receipt`.
PATIENT_ABBREVIATIONS = r"pat|pt|sub|p"
ENTITY_WORDS = (
    r"case|fall|dossier|lesion|nodule|tumou?r|slide|wsi|specimen|biopsy|block|study|exam(ination)?|accession|series|scan"
    r"|volume|video|clip|visit|encounter|eye|family|group|病例|病历|住院|检查|切片|症例"
)
ATTRIBUTE_WORDS = (
    r"age|alter|âge|edad|idade|sexo?|gender|weight|height|width|size|area|mm|score|grade|stage|type|icd\d*|year|date|time"
    r"|site|hospital|cent(er|re)|scanner|device|annotator|reader|rater|count|total|patients|lesions"
)
COUNTED_WORDS = r"slice|frame|instance|series|visit|(?<=\w )volume|row|col(umn)?|x|y"
QUALIFIERS = r"anon\w*|pseudo\w*|hashed|deidentified|of|the|del?|du|des|do"
ID_WORDS = r"(instance)?(u?id|identifier|no|nr|num(ber|mer|ero)?|编号|番号|号|번호)"


def normalize_identifier(text: str, merge_near_matches: bool) -> str:
    """Returns the key under which an ID is compared, or "" for a placeholder.

    Args:
        text: The ID as written.
        merge_near_matches: Whether to also ignore punctuation, leading zeros, O for 0, and a last letter.

    >>> {normalize_identifier(text, True) for text in ("P-01", "p1", "P1B", "PO1")}
    {'p 1'}
    """
    key = normalize_text(text)
    if PLACEHOLDER.fullmatch(key):
        return ""
    if not merge_near_matches:
        return key
    key = re.sub(r"(?<=\d)[\W_]+(?=[^\W\d_])|(?<=[^\W\d_])[\W_]+", "", key)
    key = re.sub(r"(?<=\d)[a-z]$", "", re.sub(r"o(?=o*\d)", "0", re.sub(r"(?<=\d)[il](?=\d)", "1", key)))
    return " ".join(token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\W\d_]+", key))


def encode_identifiers(values: Iterable[str], merge_near_matches: bool) -> np.ndarray:
    """Returns a code for each of `values` in order of first occurrence, and -1 for a missing ID.

    IDs are compared by `normalize_identifier` with `merge_near_matches`.
    """
    codes, distinct = pd.factorize(np.array(list(values), object))
    keys = [normalize_identifier(value, merge_near_matches) or None for value in distinct]
    return pd.factorize(np.array(keys, object))[0][codes]


def classify_name(name: str, precedes_number: bool = False) -> str:
    """Classifies the values that a name denotes.

    Args:
        name: A column heading, or a word in a path or an ID.
        precedes_number: Whether `name` is directly followed by a number, as in `case12`.

    Returns:
        "patient"; "entity" for a lesion, slide or the like; "id" for another ID; "attribute" for a measurement,
        counter or site; or "" if the name is uninformative.
    """
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).casefold())
    text = " ".join(word for word in words if not word.isdigit() and not re.fullmatch(QUALIFIERS, word))
    suffix = rf" ?({ID_WORDS}|instance uid|(bar)?code|key|ref|name|hash|姓名)"
    patient = rf"({PATIENT_WORDS}|\b({PATIENT_ABBREVIATIONS}))"
    if re.search(rf"{patient}{suffix}\b|^({ID_WORDS}|n|code) {patient}$|^({PATIENT_WORDS})$", text):
        return "patient"
    if precedes_number and re.fullmatch(r"case|lesion|slide|study|exam", text):
        return "entity"
    if re.search(rf"\b({ATTRIBUTE_WORDS})\b|\b({COUNTED_WORDS})( ?(no|nr|num|number|index|idx))?$", text):
        return "attribute"
    if re.search(rf"({ENTITY_WORDS}){suffix}$|^({ID_WORDS}|n) ({ENTITY_WORDS})$", text):
        return "entity"
    identifier = rf"\b({ENTITY_WORDS}|{PATIENT_WORDS}|{PATIENT_ABBREVIATIONS}|{ID_WORDS})$|[号번]$"
    return "id" if re.search(identifier, text) else ""
