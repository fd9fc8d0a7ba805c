"""Loading resources from files, exporting them, and the other commands of `anabranch queues`."""

import io
import json

import openpyxl
import pytest

from anabranch.schemas.errors import InvalidError
from anabranch.schemas.limits import BODY_BYTES
from anabranch.schemas.queues.import_export import in_batches, read_resources
from anabranch.schemas.queues.requests import Reading

CLEAN = "reference,priority,tags,payee,amount\nA-1,5,eu,Müller,007.50\nA-2,,,Ли,12\n"
EXPECTED = [
    {"reference": "A-1", "priority": 5, "tags": ["eu"], "value": {"payee": "Müller", "amount": "007.50"}},
    {"reference": "A-2", "priority": 0, "value": {"payee": "Ли", "amount": "12"}},
]


def read(content, **options):
    content = content if isinstance(content, bytes) else content.encode()
    return [json.loads(each.json) for each in read_resources(content, Reading(**options)).resources]


def workbook(*sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


HEADER = ["reference", "priority", "tags", "payee", "amount"]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title": f"Invoices for April\n\n{CLEAN}",
    "a title padded to the table's width": f"Invoices,,,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "an empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "spaces and capitals": CLEAN.replace(",", " , ").replace("priority", "Priority"),
    "a declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "a workbook": workbook(
        [["Invoices"], [], HEADER, ["A-1", 5, "eu", "Müller", "007.50"], [], ["A-2", None, None, "Ли", 12]]
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(form):
    assert read(SAVED[form]) == EXPECTED


def test_a_workbooks_numbers_are_read_as_the_spreadsheet_shows_them():
    shown = {59.96999999999999: "59.97", 1e-7: "0.0000001", 1234567890123456: "1234567890123456"}
    content = workbook([["value"], *([number] for number in shown)])
    assert [each["value"] for each in read(content)] == list(shown.values())


REFUSED = [
    (CLEAN + "A-3,-1,,x,1\n", {}, "row 4: priority is negative"),
    (CLEAN + "\nA-3,high,,x,1\n", {}, "row 5: the priority 'high'"),
    (CLEAN + "A-3,1.000,,x,1\n", {}, "row 4: the priority '1.000'"),
    (CLEAN + "A-3,1,,Smith, John,1\n", {}, "row 4: column 6 has '1' and no name"),
    (CLEAN + 'A-3,1,,"x,1\n', {}, "row 4 is not CSV"),
    (CLEAN.replace("\n", "\n,,,,EUR\n", 1), {}, "row 2: 'EUR' looks like a total or a note"),
    (CLEAN + CLEAN, {}, "row 4: it repeats the header"),
    (CLEAN + "Total,,,,19.50\n", {}, "row 4: 'Total' looks like a total"),
    (CLEAN + "\nPrinted on Monday\n", {}, "row 5: 'Printed on Monday' looks like a total or a note"),
    (workbook([["payee", "amount"], ["x", "#DIV/0!"]]), {}, "row 2: the column 'amount' has the spreadsheet error"),
    ("A-1,5,Müller\nA-2,6,Ли\n", {}, "row 1 should name the columns"),
    ("a,b,a\nx,y,z\n", {}, "two columns named 'a'"),
    ("value,expires at\nx,01.04.2026 10:00\n", {}, "row 2: expires_at: '01.04.2026 10:00' has no UTC offset"),
    ("payee\nMüller\n".encode("cp1252"), {}, "name its `encoding`"),
    ("payee,amount\n", {}, "no rows of data"),
    ("no,amount\n,1\n", {"reference": "no"}, "row 2: 'no' is the reference"),
    (workbook([["a"], ["x"]], [["b"], ["y"]]), {}, "choose one"),
    ('{"value": 1}\n{"value": 2,}\n', {"lines": True}, "row 2: the line is not JSON"),
    ('{"value": 1, "priorty": 2}\n', {"lines": True}, "row 1: 'priorty' is no attribute"),
    ('[{"value": 1}, {"value": 2}]', {"lines": True}, "row 1: it is an array"),
    ('{"value": 1, "priority": 1e999}', {"lines": True}, "row 1: priority"),
    ('{"a":' * 99 + "1" + "}" * 99, {"lines": True}, "row 1: the line is nested deeper"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_refusal_names_the_row_and_the_cause(content, options, message):
    with pytest.raises(InvalidError) as raised:
        read(content, **options)
    assert message in str(raised.value)


def test_options_choose_the_reference_and_the_value():
    [plain] = read("No,priority\n7,high\n", reference="No", plain=True)
    assert plain == {"reference": "7", "value": {"No": "7", "priority": "high"}}
    assert read("payee,2026\nTotal,5\n", every_row=True)[0]["value"] == {"payee": "Total", "2026": "5"}
    assert read("value\nMüller\n".encode("cp1252"), encoding="cp1252")[0]["value"] == "Müller"


def test_json_lines_keep_their_digits():
    lines = b'\xef\xbb\xbf{"value": 0.10000000000000000001, "tags": ["a"]}\r\n\r\n{"n": 1.10, "priority": 2}\r\n"text"'
    assert [each[:2] for each in read_resources(lines, Reading(lines=True)).resources] == [
        (1, b'{"tags":["a"],"value":0.10000000000000000001}'),
        (3, b'{"priority":2,"value":{"n":1.10}}'),
        (4, b'{"value":"text"}'),
    ]


def test_large_rows_are_sent_in_requests_that_fit():
    batches = list(in_batches(read_resources(b'"%b"\n' % (b"x" * 200_000) * 45, Reading(lines=True)).resources))
    assert [row for rows, _ in batches for row in rows] == list(range(1, 46))
    assert max(len(body) for _, body in batches) <= BODY_BYTES


@pytest.mark.parametrize(
    "content",
    [
        "Nr;Kunde;Betrag\nR-1;A;10,00\nR-2;B;20,00\nSumme;;30,00\n",
        "Nr;Betrag\nR-1;1.000,50 €\nR-2;-20,00 €\nYhteensä;980,50 €\n",
        'no,payee,amount\n1,A,"$1,000.10"\n2,B,$0.20\n,,"$1,000.30"\n',
        workbook([["no", "amount"], ["a", 0.1], ["b", 0.2], ["合計", 0.1 + 0.2]]),
    ],
    ids=range(4),
)
def test_a_total_is_known_by_arithmetic(content):
    with pytest.raises(InvalidError, match=r"row 4: .* looks like a total"):
        read(content)
    content = content if isinstance(content, bytes) else content.encode()
    resources, [unused] = read_resources(content, Reading(skip_totals=True))
    assert ([each.row for each in resources], unused[:6]) == ([2, 3], "row 4:")
    assert len(read(content, every_row=True)) == 3


def test_subtotals_are_totals_and_numbered_rows_are_not():
    grouped = "Nr;Kunde;Betrag\na;A;1\nb;A;4\nZw;;5\nc;B;7\nd;B;9\nZw;;16\nAlle;;21\n"
    assert [each["value"]["Nr"] for each in read(grouped, skip_totals=True)] == list("abcd")
    assert len(read("no,payee\n1,A\n2,B\n3,C\n")) == len(read("pieces,amount\n1,10\n1,20\n2,45\n")) == 3


def test_no_row_of_a_single_column_vanishes():
    names = ["Muster, Anna", "ACME", "Meier, Bob"]
    assert [each["value"] for each in read("\n".join(["Kunde", *names]))] == [{"Kunde": n} for n in names]
    with pytest.raises(InvalidError, match="may be a title, or the header of a single column"):
        read(tight := "Kunde\nMuster,Anna\nMeier,Bob\n")
    assert len(read(tight, separator="none")) == 2
    assert read_resources(tight.encode(), Reading(separator=",")).unused == ["row 1: 'Kunde' stands above the header"]
    assert read("April\npayee,amount\nA,1\n") == [{"priority": 0, "value": {"payee": "A", "amount": "1"}}]
