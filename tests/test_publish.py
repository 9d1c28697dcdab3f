from tools.benchmarks.publish import BLOCK, PAGE, ROOT, tables_in, with_tables


def test_a_benchmarks_tables_replace_its_own_block_and_no_other():
    page = "a\n<!-- measure: one -->\nold\n<!-- end -->\nb\n<!-- measure: two -->\nkept\n<!-- end -->\n"
    printed = "loading\n\n| x |\n| --- |\nnoise\n\n| 1 |\n| y |\n| --- |\n| 2 |\n"
    tables = "\n| x |\n| --- |\n| 1 |\n\n| y |\n| --- |\n| 2 |\n\n"
    assert with_tables(page, "one", tables_in(printed)) == page.replace("old\n", tables)


def test_each_block_of_the_page_names_a_benchmark_and_has_its_table():
    blocks = list(BLOCK.finditer(PAGE.read_text()))
    assert blocks and all("| --- |" in block["tables"] for block in blocks)
    assert all((ROOT / f"tools/benchmarks/{block['command'].split()[0]}.py").exists() for block in blocks)
