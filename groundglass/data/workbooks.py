"""An Excel workbook's cells, as the person who typed them saw them."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from io import BytesIO
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from groundglass.errors import DataError
from groundglass.files import Location

# The first of a number format's sections, as what stands before its digits, the digits, and what follows.
_AROUND_DIGITS = re.compile(r"([^0#?;]*)([0#?,.]+)([^0#?;]*)(?:;|$)")
# Padding, colours, locales, and the marks that quote text.
_NOT_SHOWN = re.compile(r'[_*].|\[\$|-\w+\]|\[[^$\]]*\]|[]"\\]')

# It would alarm for nothing: no workbook is ever saved.
warnings.filterwarnings("ignore", ".* extension is not supported and will be removed", module="openpyxl")


def sheets(file: Location) -> Iterator[tuple[str, Iterator[list[object]]]]:
    """Each sheet's rows from the first, and its name if there are several."""
    data = BytesIO(file.read_bytes())
    try:
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(file, error) from None
    for sheet in book.worksheets:
        yield sheet.title * (len(book.worksheets) > 1), _rows(file, sheet)


def _rows(file: Location, sheet: Any) -> Iterator[list[object]]:
    # Some programs state a size that leaves rows out.
    sheet.reset_dimensions()
    try:
        for row in sheet.rows:
            yield list(map(_typed, row))
    except Exception as error:
        raise _damaged(file, error) from None


def _typed(cell: Any) -> object:
    """Excel stores a typed `5%`, `$5` or `3:30` as a number with a format."""
    match cell.value:
        case _ if cell.value is None or cell.data_type == "e":
            return ""
        case str(text):
            return unescape(text)
        case datetime() as moment if moment.time() == time():
            return moment.date()
        case time() as clock if "s" not in cell.number_format:
            twelve_hours = "AM/PM" in cell.number_format
            return f"{clock:%I:%M %p}".lstrip("0") if twelve_hours else f"{clock.hour}:{clock:%M}"
        case int() | float() if cell.data_type == "n":
            return _with_format(cell.value, cell.number_format)
    return cell.value


def _with_format(number: float, form: str) -> object:
    if not (parts := _AROUND_DIGITS.match(_NOT_SHOWN.sub("", form))):
        return number
    before, digits, after = parts.groups()
    # A percent sign in quotes is only text.
    number *= 100 if "%" in re.sub(r'"[^"]*"|\\.', "", form) else 1
    whole, _, decimals = digits.partition(".")
    # Never rounded: a format that hides digits was not typed with the number.
    places = max(decimals.count("0"), len(f"{number:.10f}".rstrip("0").partition(".")[2]))
    width = whole.count("0") + bool(places) + places
    return f"{'-' * (number < 0)}{before}{abs(number):0{width}{',' * (',' in whole)}.{places}f}{after}"


def _damaged(file: Location, error: Exception) -> DataError:
    """openpyxl raises nearly every type."""
    return DataError(f"{file} is not an Excel workbook, or is damaged or encrypted ({error}).")
