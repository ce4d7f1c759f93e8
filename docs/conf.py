"""The settings of the site that `make docs` builds with Sphinx."""

project = html_title = "flowrecon"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = html_copy_source = False

# Links to headings are then written as for a repository's page.
myst_heading_anchors = 3

# The docstrings put names between single backticks too.
default_role = "code"
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
napoleon_use_ivar = True
