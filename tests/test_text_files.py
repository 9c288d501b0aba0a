"""Tables of labelled text, in the forms that people save them in."""

import csv
import io
import os
import pickle
import random

import pytest

from davy.data import TextFile, TextReader, Vocabulary

TEXTS = [
    '"It opens a quote, and never ends it',
    "a plain one",
    'it ends with one"',
    "commas, semicolons; and a | bar",
    'she said "fine" twice',
    "next\u0085line and\u2028another",
    '"all in quotes"',
    "café crème",
    "review",
]
NUMBERS, WORDS = ("0", "1"), ("negative", "positive")


def rows_of(classes, count=60):
    return [(TEXTS[i % len(TEXTS)] + " ." * (i // len(TEXTS)), classes[i % 2]) for i in range(count)]


def raw(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def quoted(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(contents, encoding="utf-8"):
        path = tmp_path / "table.txt"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode(encoding))
        return path

    return write


FORMS = {
    "clean": raw,
    "crlf": lambda rows: raw(rows).replace("\n", "\r\n"),
    "cr": lambda rows: raw(rows).replace("\n", "\r"),
    "no last line end": lambda rows: raw(rows)[:-1],
    "byte-order mark": lambda rows: "\ufeff" + raw(rows),
    "commas": quoted,
    "commas after a mark": lambda rows: "\ufeff" + quoted(rows, quoting=csv.QUOTE_ALL),
    "semicolons": lambda rows: quoted(rows, delimiter=";"),
    "bars": lambda rows: quoted(rows, delimiter="|"),
    "quoted tabs": lambda rows: quoted(rows, delimiter="\t"),
    "swapped": lambda rows: raw(row[::-1] for row in rows),
    "swapped with commas": lambda rows: quoted(row[::-1] for row in rows),
    "capitals": lambda rows: raw(
        (text.title() if text == "text_a" else text, label.upper()) for text, label in rows
    ),
    "blank rows": lambda rows: "\n" + raw(rows).replace("\n", "\n\n \n\t\n"),
    "title": lambda rows: "Film reviews\n\n" + raw(rows),
    "title with commas": lambda rows: (
        "Reviews, as collected, last year\nSource,somewhere\n,\n" + quoted(rows)
    ),
    "padded title": lambda rows: "sep=;\nFilm reviews;\n" + quoted(rows, delimiter=";"),
    "spaces": lambda rows: raw((f" {text}  ", f" {label} ") for text, label in rows),
    "trailing separators": lambda rows: quoted((*row, "") for row in rows),
    "row numbers": lambda rows: quoted((number, *row) for number, row in enumerate(rows)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("header", [[], [("text_a", "label")]], ids=["bare", "header"])
@pytest.mark.parametrize("classes", [NUMBERS, WORDS], ids=["numbers", "words"])
def test_every_form_reads_like_the_clean_file(write, form, header, classes):
    rows = rows_of(classes)
    path = write(FORMS[form](header + rows))
    if form == "title with commas" and classes == WORDS and not header:
        with pytest.raises(ValueError, match=r"line 2.*could be a header"):
            TextFile(path)
        file = TextFile(path, header=True)
    else:
        file = TextFile(path)
    assert (list(file), len(file), file.classes()) == (rows, len(rows), list(classes))


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_the_csv_module_writes_is_read_back(write, separator):
    draw = random.Random(0)
    pieces = ["word", "é", '"', '""', ",", ";", " ", "'", "\u0085"] + ["\n"] * (separator != "\t")
    for _ in range(30):
        rows = [
            ("".join(draw.choices(pieces, k=draw.randrange(8))).strip(), draw.choice("01")) for _ in range(30)
        ]
        assert list(TextFile(write(quoted([("text", "label"), *rows], delimiter=separator)))) == rows


def test_a_line_end_may_straddle_two_reads(write):
    for padding in range(8):
        path = write("x" * padding + "a b\t1\r\n" * 3000 + "no label\r\n")
        with pytest.raises(ValueError, match="line 3001:"):
            len(TextFile(path))


@pytest.mark.parametrize(
    ("contents", "rows"),
    [
        ("good film\t1\n", [("good film", "1")]),
        ("good\tpos\nbad\tneg\n", [("good", "pos"), ("bad", "neg")]),
        ("text,label\n", []),
        ("1\t\n0\tbad film\n1\tgood film\n", [("", "1"), ("bad film", "0"), ("good film", "1")]),
        ("phrase of note,verdict\ngood film,1.0\nbad film,0.0\n", [("good film", "1"), ("bad film", "0")]),
        ('"it opens\t1\nit closes"\t0\n', [('"it opens', "1"), ('it closes"', "0")]),
        ("text\tlabel\na\t1\ntext\tlabel\nb\t0\n", [("a", "1"), ("b", "0")]),
        ("a, b;1\nc, d;0\ne, f;1\n", [("a, b", "1"), ("c, d", "0"), ("e, f", "1")]),
        ("a; b,1\nc; d,0\ne; f,1\n", [("a; b", "1"), ("c; d", "0"), ("e; f", "1")]),
        ('text\tlabel\n"a\tb"\t1\n"c\nd"\t0\n', [("a\tb", "1"), ("c\nd", "0")]),
    ],
)
def test_small_files(write, contents, rows):
    assert list(TextFile(write(contents))) == rows


def test_spellings_of_a_class_are_one_and_a_class_of_one_row_is_doubted(write):
    spellings = ["1", "1.0", "1,00", "1.0e+00", "+1", "-1", "0.5", "Good", "good.", "GOOD", "bad", "bad"]
    assert TextFile(write(raw(("a b", label) for label in spellings))).classes() == [
        "-1",
        "0.5",
        "1",
        "bad",
        "good",
    ]
    with pytest.warns(UserWarning, match="line 61: no other row has the label '30'"):
        TextFile(write(raw([*rows_of(NUMBERS), ("Total", "30")]))).classes()


def test_a_class_that_was_found_is_known_to_the_reader(write):
    path = write(raw(("a b", label) for label in ["''a''", "' b '", "a", "b"] * 2))
    reader = TextReader(path, Vocabulary(), 8)
    assert list(reader.classes) == ["a", "b"] and next(iter(reader)).labels.tolist() == [0, 1] * 4


def test_options_override_what_would_be_found(write):
    path = write('Title:Body:Stars:Liked\n"a" b:c d:5:no\ne f:g h:10:yes\n')
    assert list(TextFile(path, separator=":", quoting=False, text="title", label=3)) == [
        ('"a" b', "no"),
        ("e f", "yes"),
    ]
    file = TextFile(path, separator=":", quoting=False, text=1, label="Stars")
    assert pickle.loads(pickle.dumps(file)).classes() == ["5", "10"]
    assert next(iter(TextFile(write("text,label\nmore text,other\n"), header=False))) == ("text", "label")


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf_16_le", "utf-16", "utf-8-sig"])
def test_other_encodings_are_named(write, encoding):
    assert list(TextFile(write("café crème\t1\n", encoding), encoding=encoding)) == [("café crème", "1")]


GOOD = "a good film,1\n\na bad film,0\r\n" * 5


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (GOOD + "no label\n", {}, r"line 16: expected 2 fields separated by ',', but found 1: \[\"no label"),
        (GOOD + "no label,\n", {}, "line 16: the label is empty"),
        (GOOD + "a comma, unquoted,1\n", {}, "line 16: expected 2 fields .* found 3"),
        ("a comma, unquoted,1\n" + GOOD, {}, "line 1: expected 2 fields .* found 3"),
        ('"two\nlines",1\n' + GOOD + '"and\nmore",1,2\n', {}, "line 18: expected 2 fields"),
        (GOOD + '"never closed,1\n' + GOOD, {}, "line 16: a field opens with a quote"),
        (GOOD + '"opens,1\nand "another" closes,0\n', {}, "line 16: a field opens with a quote"),
        (GOOD + "unrated,N/A\n", {}, 'line 16: the label "n/a" is not a number'),
        (
            (GOOD * 200 + "café,1\n").encode("cp1252"),
            {},
            "line 3001: the text is not valid UTF-8\nhint: .*encoding=",
        ),
        (GOOD.encode() + b"\x81 ,1\n", {"encoding": "shift_jis"}, "line 16: the text is not valid Shift_JIS"),
        ("just words\nand more\n", {}, "line 1: no tab, comma"),
        ("\n \n", {}, "is empty"),
        ('{"text": "a film", "label": 1}\n' * 3, {}, "is JSON"),
        ("review,category,rating\na good film,dvd,5\n", {}, "line 1: several .* could be the label"),
        ("text,label\n" + GOOD, {"label": "stars"}, r'line 1: .*"stars".*columns are \["text", "label"\]'),
        (GOOD, {"label": 2}, "no column 2"),
        ("a b,c d,1\ne f,g h,0\n", {}, "unclear which of the 3 columns is the text"),
        (
            "words,verdict\n" + raw(rows_of(WORDS)).replace(",", "").replace('"', "").replace("\t", ","),
            {},
            "header=",
        ),
    ],
    ids=lambda value: None if isinstance(value, dict) else str(value)[-20:],
)
def test_a_bad_file_is_named_with_the_line_and_the_cause(write, contents, options, message):
    with pytest.raises(ValueError, match=rf"(?s)table\.txt.*{message}"):
        TextFile(write(contents), **options).classes()


def test_what_is_no_table_is_refused_at_once(write, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        TextFile(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="folder, pipe or device"):
            TextFile(path)
    with pytest.raises(ValueError, match=r"line 1: .*16 MiB"):
        TextFile(write("x" * 17_000_000))
    with pytest.raises(ValueError, match=r"line 1: .*10,000 fields"):
        TextFile(write("x\t" * 20_000))
    with pytest.raises(ValueError, match="over 100,000 classes"):
        TextFile(write(raw(("a b", str(label)) for label in range(100_001)))).classes()
    with pytest.raises(ValueError, match="no encoding is called"):
        TextFile(write(GOOD), encoding="morse")


def test_row_numbers_in_place_of_labels_are_doubted(write):
    with pytest.warns(UserWarning, match="30 rows have 30 labels"):
        TextFile(write("index\tsentence\n" + "".join(f"{row}\ta film\n" for row in range(30)))).classes()


def test_a_missing_value_among_words_is_doubted(write):
    with pytest.warns(UserWarning, match="'nan' is taken for a class"):
        TextFile(write(raw([*rows_of(WORDS), *[("a film", "NaN")] * 2]))).classes()


def test_a_file_sorted_by_label_has_no_other_column_taken_for_it(write):
    rows = [(f"film {row}", str(row // 1100)) for row in range(1200)]
    assert list(TextFile(write(raw((str(at), *row) for at, row in enumerate(rows))))) == rows
    with pytest.raises(ValueError, match="unclear which of the 3 columns is the label"):
        TextFile(write(raw((*row, "ab"[at % 2]) for at, row in enumerate(rows))))


@pytest.mark.parametrize("classes", [NUMBERS, WORDS])
def test_headers_and_labels_as_other_tools_write_them(write, classes):
    rows = rows_of(classes)
    for contents in [
        quoted([(0, 1), *rows]),
        quoted([("", 0, 1), *((at, *row) for at, row in enumerate(rows))]),
        quoted([("headline", "label", "site"), *((*row, "abc"[at % 3]) for at, row in enumerate(rows))]),
        quoted([("review", "score", "sentiment", "rating"), *((text, 1, label, 2) for text, label in rows)]),
        raw((text, f' "{label}"') for text, label in rows),
        raw((text, f"'{label}'") for text, label in rows),
    ]:
        assert list(TextFile(write(contents))) == rows
