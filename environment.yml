name: jointsurv
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - formulaic>=1.2
  - joblib>=1.4
  - matplotlib-base>=3.9
  - numba>=0.61
  - numpy>=2.0
  - openpyxl>=3.1
  - pandas>=2.2.2
  - pyarrow>=17
  - pyreadstat>=1.3.4
  - python-docx>=1.1.2
  - scikit-learn>=1.5
  - scipy>=1.14
  - seaborn>=0.13
  - threadpoolctl>=3.5
  - tqdm>=4.66
  # The book
  - jupyter-book>=1.0.4,<2
  - lifelines>=0.30.3
  - statsmodels>=0.14.5
  # The tests
  - dask-core
  - distributed
  - hypothesis
  - polars
  - pytest
  - pytest-xdist
  - pip
  - pip:
      - dtaidistance>=2.5
      - python-calamine>=0.12
      - rdata>=1.0
      - sphinx-exercise>=1.2
      - sphinx-mathjax-offline
      - sphinx-proof>=0.4
      - -e .
