"""Tables and figures for the notebooks. `page.applies` guards what a study may lack."""

from easyfirst.show.page import Page

__all__ = ["Page"]
