"""Sentences, tables and figures for the notebooks.

`page.applies` guards what a study may lack. Where only the results can tell, a function returns a
sentence in place of its table or figure, and `Page` shows whichever it gets.
"""

from easyfirst.show.page import Page

__all__ = ["Page"]
