# Conda supplies the interpreter. The libraries are listed once, in pyproject.toml.
name: easyfirst
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[dev]
