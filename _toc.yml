format: jb-book
root: book/index
parts:
  - caption: Foundations
    numbered: 2
    chapters:
      - file: book/foundations/why-join
      - file: book/foundations/survival-analysis
      - file: book/foundations/mixed-models
      - file: book/foundations/missing-data
      - file: book/foundations/two-stages
  - caption: The joint model
    numbered: 2
    chapters:
      - file: book/foundations/full-likelihood
      - file: book/joint/associations
      - file: book/joint/several-markers
      - file: book/joint/competing-risks
      - file: book/joint/checking
      - file: book/foundations/dynamic-prediction
  - caption: Effects that survive censoring
    numbered: 2
    chapters:
      - file: book/effects/what-cox-estimates
      - file: book/effects/longitudinal-marker
      - file: book/effects/simulation
      - file: book/effects/influence-functions
      - file: book/effects/variance-simulation
      - file: book/effects/noisy-markers
  - caption: Trajectory clustering
    numbered: 2
    chapters:
      - file: book/clustering/methods
      - file: book/clustering/comparison
      - file: book/clustering/latent-classes
  - caption: Dating an HIV infection
    numbered: 2
    chapters:
      - file: book/dating/back-calculation
      - file: book/dating/simulation
      - file: book/dating/prevalent-cohort
      - file: book/dating/one-date
  - caption: Applications
    numbered: 2
    chapters:
      - file: book/applications/liver
      - file: book/applications/alzheimers
      - file: book/applications/your-cohort
      - file: book/applications/open-problems
  - caption: Appendices
    chapters:
      - file: book/appendices/notation
      - file: book/appendices/glossary
      - file: book/appendices/ledger
      - file: book/appendices/validation
      - file: book/appendices/speed
      - file: book/appendices/api
      - file: book/appendices/saved-models
      - file: book/appendices/from-r
      - file: book/appendices/limits
      - file: book/appendices/references
