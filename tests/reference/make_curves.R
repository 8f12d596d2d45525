# Run from the repository's root: Rscript tests/reference/make_curves.R
suppressMessages({library(survival); library(cmprsk); library(jsonlite)})

pbc <- subset(read.csv("data/pbcseq.csv"), !duplicated(id))
row <- seq_len(nrow(pbc)) - 1
pbc <- transform(pbc, years = futime / 365.25, w = 0.5 + 0.5 * (row %% 4),
                 state = factor(status, c(0, 2, 1), c("censored", "death", "transplant")))
pbc$whole <- ceiling(pbc$years)
pbc$entry <- pmin(row %% 3, pbc$whole - 1)
times <- c(1, 2, 5, 8, 12)

incidence <- function(formula, weighted = FALSE) {
  pbc$w <- if (weighted) pbc$w else 1
  at <- summary(survfit(formula, pbc, weights = w, id = id), times = times)
  list(incidence = at$pstate[, -1], se = at$std.err[, -1])
}
aalen <- function(exit) {
  at <- timepoints(cuminc(exit, pbc$state, pbc$trt, cencode = "censored"), times)
  list(incidence = unname(at$est), se = unname(sqrt(at$var)))
}
gray <- function(exit, ...) unname(cuminc(exit, pbc$state, ..., cencode = "censored")$Tests[, "stat"])
pbc$any <- pbc$status > 0

write_json(list(
  R = as.character(getRversion()),
  packages = lapply(c(survival = "survival", cmprsk = "cmprsk"), function(p) packageDescription(p)$Version),
  model = paste("pbcseq.csv, first row per id; whole = ceiling(years) and, for 0-based row i,",
                "entry = min(i mod 3, whole - 1) and w = 0.5 + 0.5 (i mod 4). make_curves.R has the calls."),
  times = times,
  survfit = list(
    years = incidence(Surv(years, state) ~ trt), whole = incidence(Surv(whole, state) ~ trt),
    entry = incidence(Surv(entry, whole, state) ~ trt),
    weighted = incidence(Surv(entry, whole, state) ~ trt, TRUE)),
  cuminc = list(years = aalen(pbc$years), whole = aalen(pbc$whole)),
  gray = lapply(pbc[c("years", "whole")], function(exit) list(
    sex = gray(exit, pbc$sex), stage = gray(exit, pbc$stage), strata = gray(exit, pbc$stage, pbc$sex))),
  log_rank = lapply(pbc[c("years", "whole")], function(exit) list(
    sex = survdiff(Surv(exit, any) ~ sex, pbc)$chisq, stage = survdiff(Surv(exit, any) ~ stage, pbc)$chisq,
    strata = survdiff(Surv(exit, any) ~ stage + strata(sex), pbc)$chisq,
    transplant = survdiff(Surv(exit, status == 1) ~ stage, pbc)$chisq)),
  score = list(
    entry = coxph(Surv(entry, whole, any) ~ factor(stage), pbc, ties = "exact", iter.max = 0,
                  subset = id <= 40)$score,
    weighted = c(coxph(Surv(entry, whole, any) ~ factor(stage) + strata(sex), pbc, weights = w,
                       cluster = id, ties = "breslow")$rscore))
), "tests/reference/curves_pbcseq.json", auto_unbox = TRUE, digits = NA)
