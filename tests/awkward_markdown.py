"""Markdown that is hard on a parser, at any size. 字 stands for text that must not be lost."""

from math import isqrt

from gateway.config.platforms import DiscordSettings, TelegramSettings
from gateway.platforms.discord.adapter import Discord
from gateway.platforms.telegram.adapter import Telegram


def repeat(unit, before="", after="字"):
    return lambda size: before + unit * (size // len(unit)) + after


def nest(opening, closing):
    def build(size):
        times = size // len(opening + closing)
        return opening * times + "字" + closing * times

    return build


def staircase(line):
    return lambda size: "".join(map(line, range(1, isqrt(size))))


def table(columns, row):
    return "|字" * columns + "|\n" + "|-" * columns + "|\n" + row


SHAPES = {
    "stars": nest("*", "*"),
    "mixed emphasis": nest("*字 _字 ", " 字_ 字*"),
    "strikethrough": nest("~~字 ", " 字~~"),
    "unclosed emphasis": repeat("*字 "),
    "newlines": repeat("\n", "字"),
    "newlines after a style": repeat("\n", "**字**"),
    "carriage returns": repeat("\r", "**字**"),
    "blank lines in a list": repeat(" \n", "- " * 15 + "字"),
    "spaces": repeat(" ", "字"),
    "spaces in a heading": repeat(" ", "# 字"),
    "digits": repeat("1"),
    "deep quotes": repeat(">"),
    "deep lists": repeat("- "),
    "quotes in lists": repeat("> 1. "),
    "indented lists": staircase(lambda n: "  " * n + "- 字\n"),
    "lazy quotes": repeat("> # 字\n字\n"),
    "lazy deep quote": repeat("字\n", ">" * 30),
    "list items": repeat("- 字\n"),
    "open brackets": repeat("["),
    "nested brackets": nest("[", "]"),
    "nested links": nest("[", "](http://e.org)"),
    "nested images": nest("![", "](a)"),
    "stars in an image": repeat("*", "![", "字](a)"),
    "open links": repeat("[字]("),
    "open titles": repeat('[字](a "'),
    "open angles": repeat("[字](<"),
    "endless address": repeat("a.", "[字](http://", " 字"),
    "endless autolink": repeat("a-", "<a@", "!>字"),
    "endless definition": repeat("    字\n", '[a]: b "'),
    "definitions": repeat("[字]: 字\n"),
    "repeated address": lambda size: f"[字]: {'a' * (size // 2)}\n\n" + "[字] " * (size // 8),
    "backticks": repeat("`"),
    "backtick runs": staircase(lambda n: "字" + "`" * n),
    "fences": repeat("```\n字\n"),
    "long code": repeat("字 = 1\n", "```py\n"),
    "long table": repeat("|字|字|\n", table(2, "")),
    "wide table": lambda size: table(size // 6, "|字" * (size // 6)),
    "sparse table": lambda size: table(size // 8, "字\n" * (size // 4)),
    "surplus cells": repeat("|字", table(2, "")),
    "long header": lambda size: f"|{'字' * (size // 2)}|\n|-|\n" + "|字|\n" * (size // 8),
    "many styles": repeat("**字** "),
    "many links": repeat("[字](http://e.org) "),
    "character references": repeat("&amp;&#35;&"),
    "escapes": repeat("\\"),
    "endless line": repeat("字"),
    "flags": repeat("🇹🇼"),
    "combining marks": repeat("\u0301", "|字|\n|-|\n|"),
    "surrogates": repeat("\ud83d*"),
}


def platforms():
    """Adapters for their `split`. They connect to nothing."""
    return [Telegram(TelegramSettings(token="1:a")), Discord(DiscordSettings(token="a"))]


MARKS = [*'*_`[]()<>|#!\\&"\n\t ', "~~", "- ", "1. ", "```", "](", "]: ", "\n\n", "\n|-|-|\n", "a"]


def random_shape(chance):
    """A name and a shape: one random run of marks many times, then text, then another run."""
    opening, closing = ("".join(chance.choices(MARKS, k=chance.randint(1, 5))) for _ in range(2))
    return f"{opening!r} and {closing!r}", nest(opening, closing)
