import gzip
import json
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

CLEAN = "shop,sold,forecast\n007,1.5,2\n007,1200,1201.25\nKöln,3,2.5\nNA,4,\nNA,5,4\n"
EXPECTED = [["007", 2, 0.875], ["Köln", 1, 0.5], ["NA", 1, 1.0]]
FRAME = pl.read_csv(CLEAN.encode(), schema_overrides={"shop": pl.String})
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
WORDS = [
    "--actual",
    "sold",
    "--predicted",
    "forecast",
    "--by",
    "shop",
    "--metric",
    "mae",
    "--missing",
    "drop",
    "--format",
    "json",
]


@pytest.fixture
def score(run):
    def scored(*names, **more):
        result = run("score", *names, *WORDS, **more)
        return (
            [list(row.values())[:3] for row in json.loads(result.stdout)]
            if result.exit_code == 0
            else result
        )

    return scored


TEXTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1201", "1.201").replace("1200", "1 200"),
    "quoted thousands": CLEAN.replace("1201.25", '"1,201.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "title": 'Sales, week 5\n"by shop"\n\n' + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\nK", "\n\n,,\n \nK") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace("2.5", ' "2.5"'),
    "header case": CLEAN.replace("shop,sold", "Shop,SOLD"),
    "NA": CLEAN.replace("4,\n", "4,NA\n"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "header again": CLEAN.replace("Köln", "shop,sold,forecast\nKöln"),
    "percent": CLEAN.replace("2.5", "250%"),
    "ndjson": FRAME.write_ndjson(),
    "json": FRAME.write_json(),
}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_text_as_people_save_it(score, text, encoding):
    Path("data [1].txt").write_bytes(TEXTS[text].encode(encoding))
    assert score("data [1].txt") == EXPECTED


def test_other_formats_and_sources(score):
    FRAME.write_parquet("a.parquet")
    FRAME.write_ipc("a.arrow")
    FRAME.write_ipc_stream("a.arrows")
    Path("a.csv.gz").write_bytes(gzip.compress(EUROPEAN.encode()))
    FRAME.write_parquet("parts", partition_by="shop")
    Path("parts/_SUCCESS").touch()
    FRAME[:2].write_csv("half1.csv")
    FRAME[2:].select(FRAME.columns[::-1]).write_csv("half2.csv", separator=";")
    for shop, part in FRAME.group_by("shop"):
        Path(f"bare/shop={shop[0]}").mkdir(parents=True)
        part.drop("shop").write_csv(f"bare/shop={shop[0]}/0.csv")
    for name in ("a.parquet", "a.arrow", "a.arrows", "a.csv.gz", "parts", "bare", "half*.csv"):
        assert score(name) == EXPECTED, name
    assert score("-", input=CLEAN) == score("-", input=Path("a.parquet").read_bytes()) == EXPECTED


def workbook(sheets):
    with xlsxwriter.Workbook("a.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i + 1, 1, row)


def test_workbooks(score):
    table = [["Sales"], [], [" Shop", "Sold", "Forecast"], *FRAME.rows(), [], ["NA", 1, "NA"]]
    workbook({"notes": [["nothing"]], "blank": [], "data": table})
    assert score("a.xlsx") == EXPECTED
    workbook({"a": table, "b": [FRAME.columns, ["x", 0, 1.23456789012e-11]]})
    assert "--sheet" in score("a.xlsx").stderr
    assert score("a.xlsx", "--sheet", "b") == [["x", 1, 1.23456789012e-11]]
    workbook({"a": [FRAME.columns, *[["x", 1, 2]] * 1500, ["x", "oops", 2]]})
    assert 'row 1503: column "sold" has "oops"' in score("a.xlsx").stderr


def test_types_come_from_every_row(score):
    Path("a.csv").write_text("shop,sold,forecast\n" + "7,1,1\n" * 4999 + "7,1,1.5\n007,1,1\n")
    assert score("a.csv") == [["007", 1, 0], ["7", 5000, 0.0001]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Title\n\n" + CLEAN.replace("2.5", "2.5x"), 'row 6: column "forecast" has "2.5x"'),
        (CLEAN.replace("2.5", "2,5"), "row 4: a cell past the last column"),
        (CLEAN.replace("2.5", '"2,5"'), "other decimal mark"),
        ("shop;sold;forecast\na;1.234;2\n", "--decimal"),
        ('shop,sold,forecast\na,"1,234",2\n', "--decimal"),
        (CLEAN.replace("sold", "sale"), 'no column "sold"'),
        ("shop,sold,sold,forecast\na,1,2,3\n", "both named"),
        (CLEAN.replace(",", "~"), "--separator"),
        (
            CLEAN + "Total,1213.5,1209.75\n",
            'row 7: the first cell has "Total", so it looks like a sum',
        ),
        (CLEAN.replace("3,2.5", "2.5"), "row 4, there are too few cells: 2 for 3 columns"),
        (CLEAN + "NA,5", "row 7, there are too few cells"),
        ('sold\tforecast\tshop\n1\t1\t"a\n2\t50\tb\n3\t9\tc"\n', "row 2, a quote opens"),
        ('sold,forecast,shop\n1,1,a\n1,1,"a\n2,50,b\n', "row 3, a quote opens"),
        (FRAME.write_ndjson() + '{"shop": "a", "sold":\n', "Row 6 is not JSON"),
        ("", "empty"),
        ("PAR1 and no more", "cannot be read"),
    ],
)
def test_what_is_unclear_is_named(score, text, words):
    Path("a.csv").write_text(text)
    result = score("a.csv")
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr and '"a.csv"' in result.stderr


def test_odd_but_plain_names_are_kept(score):
    Path("a.csv").write_text(
        "shop,sold,forecast\n\x1b[2J\x07é,1,3\nTotal,1,2\nTotal,2,3\n", "utf-8"
    )
    assert score("a.csv") == [["\x1b[2J\x07é", 1, 2], ["Total", 2, 1]]


def test_options_settle_it(score):
    Path("a.csv").write_bytes("shop~sold~forecast\nЩщ~1.234~2\n".encode("cp1251"))
    words = ["a.csv", "--separator", "~", "--encoding", "cp1251", "--decimal"]
    assert score(*words, ",") == [["Щщ", 1, 1232]]
    assert score(*words, ".") == [["Щщ", 1, pytest.approx(0.766)]]


def test_labels_and_times(run):
    Path("a.csv").write_text(
        "y,p,t\nTRUE,1.0,01/02/2024\nfalse,0.0,02/01/2024\nTrue,0.0,03/01/2024\n"
    )
    words = ["a.csv", "--actual", "y", "--predicted", "p", "--format", "json"]
    assert json.loads(run("score", *words).stdout)[0]["sensitivity"] == 0.5
    assert "--date-format" in run("compare", *words, "--order-by", "t").stderr
    Path("a.csv").write_text("y,p\n1,1\n2,2\n2,3+\n")
    assert '--text "p"' in run("score", *words, "--metric", "accuracy").stderr
    kept = run("score", *words, "--metric", "accuracy", "--text", "p", "--text", "y")
    assert json.loads(kept.stdout)[0]["accuracy"] == 2 / 3


def test_quotes_and_line_breaks_inside_cells_are_text(score):
    Path("a.csv").write_text('sold,forecast,shop\n1,2,12" pizza\n1,4,"a\nb, c, d"\n1,3,9" pie\n')
    assert score("a.csv") == [['12" pizza', 1, 1], ['9" pie', 1, 2], ["a\nb, c, d", 1, 3]]


def test_the_cells_of_a_workbook_keep_their_types(score, run):
    workbook({"a": [FRAME.columns, ["1.1", 1.125, "2,1250"], ["1.10", -1e-7, 0], [1.5, 1, 3]]})
    found = score("a.xlsx", "--decimal", ",")
    assert found == score("a.xlsx") == [["1.1", 1, 1], ["1.10", 1, 1e-7], ["1.5", 1, 2]]
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in [(0, "ap"), (1, [1, 2]), (4, [1, 2])]:
            sheet.write_row(row, 0, cells)
        sheet.write_formula(2, 0, "=NA()", None, "#N/A")
        sheet.write_formula(2, 1, "=1/0", None, "#DIV/0!")
    found = run(*["score", "a.xlsx", "--actual", "a", "--predicted", "p", "--metric", "mae"])
    assert "null or NaN in 1 row" in found.stderr


def test_each_file_is_read_on_its_own_terms(score, run):
    Path("a.csv").write_text("shop;sold;forecast\n1;2;1,5\n")
    Path("b.csv").write_text("shop,sold,forecast\n1,1.625,1.125\n")
    Path("c.csv").write_text("shop,sold,forecast\n")
    assert score("a.csv", "b.csv", "c.csv") == [[1, 2, 0.5]]
    for dtype in (pl.Float32, pl.Float64):
        pl.DataFrame({"a": [1], "p": pl.Series([0.7], dtype=dtype)}).write_parquet(f"{dtype}.pq")
    words = "score *.pq --actual a --predicted p --metric recall --cutoff 0.7"
    assert "1.0000" in run(*words.split()).stdout


def test_every_arrow_stream_is_read(score):
    parts = (FRAME[:2], FRAME[2:].cast({"shop": pl.Categorical}))
    streams = b"".join(part.write_ipc_stream(None, compression="zstd").getvalue() for part in parts)
    assert score("-", input=streams) == EXPECTED
    assert "follows its Arrow stream" in score("-", input=streams + CLEAN.encode()).stderr


def test_json_as_python_writes_it(score):
    rows = FRAME.fill_null(float("nan")).with_columns(note=pl.lit('a "NaN"')).to_dicts()
    assert score("-", input="\n".join(map(json.dumps, rows))) == EXPECTED
    assert score("-", input=json.dumps(rows)) == EXPECTED


@pytest.mark.parametrize("log", ["metadata/v1.metadata.json", "_delta_log/0.json"])
@pytest.mark.parametrize("given", ["table/data", "table/**/*.parquet"])
def test_the_files_of_a_lake_table_are_refused(score, log, given):
    FRAME.write_parquet("table/data/a.parquet", mkdir=True)
    FRAME.write_parquet(f"table/{log}", mkdir=True)
    assert "may hold deleted rows" in score(given).stderr
