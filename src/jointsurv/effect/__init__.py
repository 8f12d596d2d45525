"""Average effects that do not depend on how a study was censored."""
