format: jb-book
root: book/index
parts:
  - caption: Foundations
    numbered: 2
    chapters:
      - file: book/foundations/mixed-models
  - caption: Appendices
    chapters:
      - file: book/appendices/notation
      - file: book/appendices/references
