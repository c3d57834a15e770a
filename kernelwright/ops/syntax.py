"""Python's parser, for several threads.

Python 3.11 counts the depth of the tree that `ast.parse` builds in one variable for all threads. If a garbage
collection lets another thread parse meanwhile, the first gets a SystemError. So whatever parses holds PARSING.
"""

import ast
import os
import threading

PARSING = threading.RLock()
os.register_at_fork(before=PARSING.acquire, after_in_parent=PARSING.release, after_in_child=PARSING.release)


def expression_tree(text: str) -> ast.expr:
    with PARSING:
        return ast.parse(text, mode="eval").body
