"""How a fake server counts tokens exactly, apart from the product's tokenizer."""


def count_with_tiktoken(text):
    import tiktoken

    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))
