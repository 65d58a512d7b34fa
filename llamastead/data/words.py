"""Common words, for prompts whose meaning does not matter."""

WORDS = """
after again along amber ancient autumn basket before behind beside bitter bridge bright candle
careful carry castle circle clever copper corner cotton distant early engine evening farmer feather
follow forest garden gather gentle golden harbor heavy hidden island journey kitchen ladder lantern
letter little market meadow measure morning mountain narrow north number often orchard paper patient
people pocket quiet rather remember river saddle season shadow silver simple slowly station stone
story summer teacher thunder timber travel under valley village water weather window winter yellow
""".split()  # noqa: SIM905
