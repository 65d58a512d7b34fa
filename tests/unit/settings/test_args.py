import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamastead.base.problems import Refused
from llamastead.settings.args import Option, parse_args, split_variables


@pytest.mark.parametrize(
    "args",
    [
        {"ctx-size": 4096, "flash-attn": True, "jinja": True, "seed": -1, "top-k": None},
        {"--CTX_SIZE": "4096", "fa": "on", "jinja": True, "seed": "-1"},
        "-c 4096 -fa on --jinja --seed -1",
        "\ufeff./build/bin/llama-server --ctx-size=4096 \\\r\n -fa on \\ \n  --jinja\n--seed -1\n",
        "# x\nllama-server -c 4096 \\ # y\n #--mlock \\\n -fa on  # it's z\r\n--jinja --seed -1",
        "llama serve -c 4096 -fa 'on' --jinja --seed \"-1\"",
        "llama-server -c 4096 -fa on --jinja --seed -1 &  # in the background\n",
        "-c 4096 -fa on --jinja --seed -1&",
        "-c 4096 -fa on --jinja &>>log --seed -1 </dev/null > 'my log' 2>&1 &",
        "-c 4096 -fa on --jinja --seed -1 2>&1 | tee -a log",
    ],
)
def test_dicts_and_pasted_commands_give_the_same_options(args):
    assert parse_args(args) == (
        Option("--ctx-size", ("4096",)),
        Option("--flash-attn", ("on",)),
        Option("--jinja"),
        Option("--seed", ("-1",)),
    )


def test_lists_join_with_commas_and_dicts_become_json():
    assert parse_args({"tensor-split": [3, 1], "json-schema": {"a": [True]}}) == (
        Option("--tensor-split", ("3,1",)),
        Option("--json-schema", ('{"a": [true]}',)),
    )


def test_a_hash_in_a_value_is_no_comment():
    options = parse_args("-r ### --a 'x # y' --b x#y --c x\\ # --d \"\n# z\"")
    assert [o.values for o in options] == [("###",), ("x # y",), ("x#y",), ("x #",), ("\n# z",)]


def test_a_shells_signs_are_text_in_quotes_and_inside_a_word():
    options = parse_args("-r '&' --a <|end|> --b (1|2)>3 --c a&b --d \"> x\" --e \\&")
    assert [o.values[0] for o in options] == ["&", "<|end|>", "(1|2)>3", "a&b", "> x", "&"]


def test_comments_may_stand_above_the_variables_of_a_pasted_command():
    variables, rest = split_variables(
        "#!/bin/sh\n# X=1 is old\nA=1 \\\n# and\nB='2' llama-server -c 1"
    )
    assert variables == {"A": "1", "B": "2"}
    assert parse_args(rest) == parse_args("-c 1")


def test_double_quotes_escape_as_in_a_shell():
    (option,) = parse_args('--prompt "\\$5 \\` \\" \\\\$ \\n a\\\nb"')
    assert option.values == ('$5 ` " \\$ \\n ab',)


def test_short_names_keep_their_case():
    assert [option.flag for option in parse_args("-C ff -c 1")] == ["-C", "--ctx-size"]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("--prompt 'open", "no closing quotation"),
        ("4096 -c", "not an option"),
        ("--jinja && curl x", "another command"),
        ("--jinja & disown", "another command"),
        ({"a": "\0"}, "NUL"),
        ({"a": object()}, "type object"),
        ({"a": nested(10_000)}, "exceeds the limit"),
        ({"a": "x" * 100_001}, "exceeds the limit"),
        ("-a " * 501, "exceeds the limit"),
    ],
)
def test_what_cannot_be_passed_on_is_refused(args, phrase):
    with pytest.raises(Refused, match=phrase):
        parse_args(args)


values = st.text(st.sampled_from("a -&>|;'\"\\$%{}\n\r\t#=é"), max_size=12).filter(
    lambda v: v[:1] != "-"
)


@given(st.lists(values, max_size=4), st.sampled_from([" ", " \\\n ", " \\\r\n"]))
def test_a_quoted_value_comes_back_exactly(texts, gap):
    command = gap.join(f"--option{n}{gap}{shlex.quote(text)}" for n, text in enumerate(texts))
    assert [option.values for option in parse_args(command)] == [(text,) for text in texts]
