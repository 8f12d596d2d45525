# Writes the Stanford heart transplant rows of R's survival package, and coxph's fits to them.
library(survival)
rows <- heart[, c("id", "start", "stop", "event", "age", "surgery", "transplant")]
# Leaving out some first rows gives delayed entry.
rows <- rows[!(rows$id %% 5 == 0 & rows$start == 0 & duplicated(rows$id, fromLast = TRUE)), ]
rows$transplant <- ifelse(rows$transplant == 1, "yes", "no")
numbers <- function(x) paste0("[", paste(format(x, digits = 15, trim = TRUE), collapse = ", "), "]")
fits <- sapply(c("efron", "breslow"), function(ties) {
  fit <- coxph(Surv(start, stop, event) ~ transplant + age + surgery, rows, cluster = id, ties = ties)
  sprintf('"%s": {"coef": %s, "se_robust": %s}', ties, numbers(coef(fit)), numbers(sqrt(diag(fit$var))))
})
write.csv(rows, "start_stop_heart.csv", row.names = FALSE, quote = FALSE)
writeLines(paste0("{", paste(fits, collapse = ",\n "), "}"), "start_stop_heart.json")
