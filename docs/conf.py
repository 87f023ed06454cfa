"""Sphinx's settings, for `make docs`. The pages that nobody writes come from site_pages.py."""

import sys
from pathlib import Path

import lgan

sys.path.append(str(Path(__file__).parent))

project = html_title = "lgan"
release = lgan.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "site_pages",
]

# Pages read as on GitHub: the same anchors and equations, and "--option" keeps its hyphens.
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 6
smartquotes = False
highlight_language = "text"

default_role = "py:obj"  # `Model` in a docstring is a link if it names something, and else code.
autoclass_content = "both"
autodoc_inherit_docstrings = False  # Or every Lightning hook would bring Lightning's manual.
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]  # A line may name several.
napoleon_numpy_docstring = False
python_maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_copy_source = False
html_show_copyright = False
