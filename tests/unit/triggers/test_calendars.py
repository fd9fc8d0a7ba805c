"""Work calendars, and the files that people set their dates with."""

import io
import json
from datetime import date, datetime

import openpyxl
import pytest

from anabranch.schemas.calendars.import_formats import read_calendar_file
from anabranch.schemas.calendars.models import CalendarSpec, ImportOptions, missing_region, work_days
from anabranch.schemas.errors import InvalidError

YEAR = {"start": "2026-01-01", "end": "2026-12-31"}


def read(content, **options):
    """The days off and the working days, each as month and day."""
    content = content.encode() if isinstance(content, str) else content
    marks = read_calendar_file(content, ImportOptions(**options), date(2026, 1, 1), date(2026, 12, 31)).marks
    return tuple(" ".join(f"{day:%m-%d}" for day in sorted(marks) if marks[day] is each) for each in (False, True))


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def ics(*events):
    lines = [line for event in events for line in ("BEGIN:VEVENT", *event.split("|"), "END:VEVENT")]
    return "\r\n".join(["BEGIN:VCALENDAR", "VERSION:2.0", "X-WR-TIMEZONE:Asia/Shanghai", *lines, "END:VCALENDAR", ""])


@pytest.mark.parametrize(
    ("spec", "working"),
    [
        (YEAR, 261),
        (YEAR | {"template": "six_day"}, 313),
        (YEAR | {"template": "blank", "extra_days_off": ["2026-03-01"]}, 364),
        (YEAR | {"country": "CN"}, 248),
        ({"start": "2025-01-01", "end": "2025-12-31", "country": "ru"}, 247),
    ],
)
def test_templates_and_countries(spec, working):
    assert work_days("office", CalendarSpec(**spec))[0].days.count("1") == working


@pytest.mark.parametrize(
    "content",
    [
        "2026-01-05\n2026-02-13",
        "\ufeffExcludedDate\r\n2026/01/05\r\n2026/2/13\r\n",
        "Feiertage 2026\n\nName;Datum\nBrücke;05.01.2026\n;\n\nFasching;13.2.26\n",
        "Exported,2026-07-01\ndate,name\n2026-01-05,Workers' Day\n2026-02-13,non-working\n",
        "day\tnote\n05/01/2026\ta\n13/02/2026\tb\n",
        '"1/5/2026 12:00:00 AM"\n"2/13/2026 12:00:00 AM"\n',
        "# closed\n20260105\n 2026-02-13T00:00:00 \n2026-01-05\n",
        '"Monday, January 5th, 2026"\n13-Feb-26\n',
        "日期\n2026年1月5日\n2026年2月13日\n",
        workbook(["Days off"], [], [None, "Date"], [None, date(2026, 1, 5)], [], [None, "13.02.2026"]),
    ],
    ids=range(10),
)
def test_a_list_of_dates_as_people_save_it(content):
    assert read(content) == ("01-05 02-13", "")


@pytest.mark.parametrize(
    "content",
    [
        "2026-01-05\n2026-01-06\n2026-01-10,working\n",
        "date;name;kind\n2026-01-05;a;off\n2026-01-06;b;\n2026-01-10;c;Working day\n",
        "date,isOffDay\n2026-01-05,true\n2026-01-06,TRUE\n2026-01-10,false\n",
        "from,to,type\n2026-01-05,2026-01-06,выходной\n2026-01-10,,рабочий\n",
        workbook(["date", "working"], [date(2026, 1, 5), False], [datetime(2026, 1, 6), 0], [date(2026, 1, 10), True]),
        json.dumps({"days": [{"date": f"2026-01-{day:02}", "isOffDay": day < 10} for day in (5, 6, 10)]}),
        '<calendar year="2026"><days><day d="01.05" t="1" h="1"/><day d="01.06" t="1"/><day d="01.10" t="2"/></days>'
        "</calendar>",
        ics(
            "SUMMARY:假期|DTSTART;VALUE=DATE:20260105|DTEND;VALUE=DATE:20260107",
            "SUMMARY:上| 班(补假期)|DTSTART;VALUE=DATE:20260110  |DTEND;VALUE=DATE:20260111",
        ),
        ics(
            "SUMMARY:Closed|DTSTART:20260104T160000Z|DURATION:P2D",
            "SUMMARY:元旦 补班|DTSTART:20260110T090000|DTEND:20260110T180000",
            "SUMMARY:Picnic|DTSTART;VALUE=DATE:20260301|STATUS:CANCELLED",
            "SUMMARY:Valentine|DTSTART;VALUE=DATE:20260214|DESCRIPTION:Observance",
        ),
        ics(
            "SUMMARY:Founding|DTSTART;VALUE=DATE:20010105|RRULE:FREQ=YEARLY",
            "UID:a|DTSTART;VALUE=DATE:20260101|RRULE:FREQ=WEEKLY;UNTIL=20260109|EXDATE;VALUE=DATE:20260101",
            "UID:a|DTSTART;VALUE=DATE:20260106|RECURRENCE-ID;VALUE=DATE:20260108",
            "SUMMARY:Working day|DTSTART;VALUE=DATE:20260110",
        ),
    ],
    ids=range(10),
)
def test_every_format_gives_days_off_and_working_days(content):
    assert read(content) == ("01-05 01-06", "01-10")


def test_options_settle_what_a_file_does_not():
    assert read("01/05/2026", date_order="dmy") == ("05-01", "")
    assert read("01/05/2026", date_order="mdy") == ("01-05", "")
    assert read("10.01.2026;рабочий".encode("cp1251"), encoding="cp1251") == ("", "01-10")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date\n01/01/2026\n01/05/2026", "row 3: day and month cannot be told apart in '01/05/2026'"),
        ("13/01/2026\n01/13/2026", "write all dates alike"),
        ("2026-01-05\n2026-02-30", "row 2: '2026-02-30' in column 1 is not a date"),
        ("2026-O1-05\n2026-02-03", "row 1: '2026-O1-05'"),
        ("2026-01-05\n2026-01-05,working", "both as a day off and as a working day"),
        ("2026-01-05,yes\n2026-01-06,no", "column 2 does not say for certain"),
        ("date,observed\n2026-07-04,2026-07-03", "columns 1 and 2 have dates"),
        ("2025-01-05", "all outside 2026-01-01 to 2026-12-31"),
        ("", "has no dates"),
        ("date\n46027", "if 46027 is one, format its column as dates"),
        ("10.01.2026;рабочий".encode("cp1251"), "save the file as UTF-8"),
        (workbook(["2026-01-05"])[:-40], "cannot read the workbook"),
        ('{"year": 2026, "days": []}', "may not have been announced yet"),
        ('{"days": [{"date": "2026-01-05"}]}', "days.0.isOffDay"),
        ('<calendar year="2026"><day d="13.01" t="1"/></calendar>', "d='13.01'"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><calendar year="2026"/>', "declares entities"),
        ("<html><body>Not found</body></html>", "not in the format of xmlcalendar"),
        (ics("DTSTART;VALUE=DATE:20260105")[:-20], "not valid ICS"),
        (ics("SUMMARY:Typo|DTSTART;VALUE=DATE:20261305"), "'Typo' has a bad DTSTART"),
        (ics("SUMMARY:Meeting|DTSTART:20260105T090000|DTEND:20260105T100000"), "'Meeting' on 2026-01-05 is not whole"),
        (ics("DTSTART;VALUE=DATE:20260105|RRULE:FREQ=SECONDLY"), "rule that is not supported"),
        (ics("DTSTART;VALUE=DATE:20260105|RRULE:FREQ=DAILY;INTERVAL=0"), "INTERVAL"),
        (ics("DTSTART;VALUE=DATE:20260105|RRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"), "names no day"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(InvalidError, match=cause):
        read(content)


OUTLOOK = (
    "Betreff,Beginnt am,Beginnt um,Endet am,Endet um,Ganztägiges Ereignis,Erinnerung Ein/Aus,Erinnerung am\n"
    "Brücke,5.1.2026,00:00:00,6.1.2026,00:00:00,Ja,Nein,4.1.2026\n"
    "Termin,7.1.2026,09:00:00,7.1.2026,10:00:00,Nein,Ja,7.1.2026\n"
    "Fasching,13.2.2026,12:00:00 AM,15.2.2026,12:00:00 AM,Ja,Nein,12.2.2026\n"
)


def test_outlook_ends_a_whole_day_at_the_next_midnight():
    assert read(OUTLOOK) == ("01-05 02-13 02-14", "")
    found = read_calendar_file(OUTLOOK.encode(), ImportOptions(), date(2026, 1, 1), date(2026, 12, 31))
    assert found.unused[:2] == ["row 3: it is not whole days", "the column 'Betreff': only a note"]


def test_a_meeting_among_outlooks_holidays_is_no_second_kind_of_day():
    rows = [
        "Subject,Start Date,Start Time,End Date,End Time,Categories",
        "Good Friday,4/3/2026,12:00:00 AM,4/4/2026,12:00:00 AM,Holiday",
        "Standup,5/15/2026,9:00:00 AM,5/15/2026,9:30:00 AM,Team",
    ]
    assert read("\n".join(rows)) == ("04-03", "")
    with pytest.raises(InvalidError, match="Say which are days off"):
        read("\n".join([*rows, "Ann,6/1/2026,12:00:00 AM,6/2/2026,12:00:00 AM,Birthday"]))


def test_a_fault_in_a_file_of_gov_uk_is_named_by_its_place():
    division = {"events": [{"date": "05/01/2026"}]}
    for content, place in (division, "events.0.date"), ({"wales": division}, "wales.events.0.date"):
        with pytest.raises(InvalidError, match=f"gov.uk: {place}: Input should be a valid date"):
            read(json.dumps(content))


def test_a_reason_that_begins_with_working_is_a_day_off():
    assert read("2026-01-05,Working group offsite - office closed\n2026-01-06,Рабочая встреча") == ("01-05 01-06", "")
    assert read(ics("SUMMARY:Workday training, closed|DTSTART;VALUE=DATE:20260105")) == ("01-05", "")


def events(field, *kinds):
    return ics(*(f"SUMMARY:e{n}|DTSTART;VALUE=DATE:2026010{n}|{field}:{kind}" for n, kind in enumerate(kinds, 5)))


DIVISIONS = {
    name: {"events": [{"title": "x", "date": f"2026-01-0{day}"}]} for name, day in [("wales", 5), ("scotland", 2)]
}


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("date,is_business_day\n2026-01-10,true", {"working": ["TRUE"]}, ("", "01-10")),
        ("date,Closed\n2026-01-05,yes\n2026-01-06,no", {"off": ["yes"]}, ("01-05", "")),
        ("date,bunting\n2026-01-05,yes\n2026-01-06,no", {"every_kind": True}, ("01-05 01-06", "")),
        ("date,type\n2026-01-05,férié\n2026-01-10,ouvré", {"working": ["ouvré"]}, ("01-05", "01-10")),
        ("date,a,b\n2026-01-05,1,0\n2026-01-06,0,1", {"column": "b", "off": ["1"]}, ("01-06", "")),
        ("2026-01-05,Working day cancelled", {"every_kind": True}, ("01-05", "")),
        ("from,to\n2026-01-05 00:00,2026-01-06 00:00", {"range_end": "excluded"}, ("01-05", "")),
        (events("CATEGORIES", "Federal", "Fun"), {"off": ["federal"]}, ("01-05", "")),
        (events("DESCRIPTION", "Feiertag", "Gedenktag", "Gedenktag"), {"off": ["Feiertag", "e7"]}, ("01-05 01-07", "")),
        (json.dumps(DIVISIONS), {"off": ["scotland"]}, ("01-02", "")),
    ],
    ids=range(10),
)
def test_a_file_that_could_mean_two_things_takes_an_option(content, options, expected):
    with pytest.raises(InvalidError, match=r"Say which are days off|give `range_end`"):
        read(content)
    assert read(content, **options) == expected


def test_official_files():
    months = ['"1,2*,3+"', *['"1,2"'] * 11]
    off, working = read("\n".join(["Год,Январь", *(",".join([year, *months, "247"]) for year in ("1999", "2026"))]))
    assert (off[:17], working[:11], len(working.split())) == ("01-01 01-03 02-01", "01-02 01-04", 365 - 24)
    assert read(json.dumps({"wales": DIVISIONS["wales"]})) == ("01-05", "")
    assert read("月日,名称\n1955/1/1,元日\n2026/1/5,休日".encode("shift_jis"), encoding="shift_jis") == ("01-05", "")


def test_a_country_whose_regions_differ_needs_one():
    assert "2026-04-06" in missing_region(CalendarSpec(**YEAR, country="GB"))
    for place in {"country": "GB", "region": "ENG"}, {"country": "GB", "region": "nationwide"}, {"country": "DE"}:
        assert work_days("office", CalendarSpec(**YEAR, **place))[1] is None


def test_only_a_whole_years_dates_end_the_warning_that_it_is_unknown():
    def warning(*days):
        spec = CalendarSpec(start="2040-01-01", end="2040-12-31", country="RU", extra_days_off=list(days))
        return work_days("office", spec)[1]

    assert "none is known for 2040" in warning("2040-01-02")
    fixed = [*(f"01-0{day}" for day in range(1, 9)), "02-23", "03-08", "05-01", "05-09", "06-12", "11-04"]
    assert warning(*(f"2040-{day}" for day in fixed)) is None


def test_a_ranges_columns_may_come_in_either_order():
    assert read("to,from\n2026-01-07,2026-01-05\n") == ("01-05 01-06 01-07", "")
