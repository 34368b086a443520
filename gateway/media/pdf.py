"""A script that reads a PDF on standard input and writes its text to standard output.

It runs as a process of its own because a crafted file can take very long.
"""

import io
import logging
import sys

from pypdf import PdfReader

if __name__ == "__main__":
    logging.disable()
    pages = PdfReader(io.BytesIO(sys.stdin.buffer.read())).pages
    text = "\n\n".join(page.extract_text() for page in pages)
    sys.stdout.buffer.write(text.encode(errors="replace"))
