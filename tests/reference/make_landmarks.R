# Run from the repository's root: Rscript tests/reference/make_landmarks.R
suppressMessages({library(survival); library(lme4); library(jsonlite)})

pbc <- transform(read.csv("data/pbcseq.csv"), year = day / 365.25, years = futime / 365.25, y = log(bili))
mixed <- lmer(y ~ year + (year | id), pbc, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
D <- VarCorr(mixed)$id[, ]

known_at <- function(s) do.call(rbind, lapply(split(pbc, pbc$id), function(own) {
  if (own$years[1] <= s) return(NULL)
  own <- own[own$year <= s, ]
  Z <- cbind(1, own$year)
  line <- fixef(mixed) + D %*% t(Z) %*% solve(Z %*% D %*% t(Z) + diag(sigma(mixed)^2, nrow(Z)),
                                              own$y - Z %*% fixef(mixed))
  with(own[nrow(own), ], data.frame(id, s, age, last = y, value = line[1] + s * line[2], slope = line[2],
                                    exit = min(years, s + 3), status = status * (years <= s + 3),
                                    w = 0.5 + 0.5 * (id %% 4)))
}))
stacked <- do.call(rbind, lapply(0:4, known_at))
stacked$y <- with(stacked, Surv(s, exit, status == 2))

numbers <- function(fit) list(coef = unname(coef(fit)), vcov = unname(fit$var))
smooth <- coxph(y ~ last + age + s + I(s^2), stacked, cluster = id)
curve <- survfit(smooth, newdata = data.frame(last = log(2), age = 50, s = 1.5), start.time = 1.5)
write_json(list(
  R = as.character(getRversion()),
  packages = lapply(c(survival = "survival", lme4 = "lme4"), function(p) packageDescription(p)$Version),
  model = "pbcseq.csv, stacked at landmarks 0 to 4 with a window of 3 years. make_landmarks.R has the calls.",
  smooth = numbers(smooth), survival = summary(curve, times = c(3, 4.5))$surv,
  single = numbers(coxph(y ~ last + age, stacked, subset = s == 2, cluster = id)),
  stratified = numbers(coxph(y ~ last + age + last:s + strata(s), stacked, cluster = id, ties = "breslow")),
  weighted = numbers(coxph(y ~ last + age + s + I(s^2), stacked, cluster = id, weights = w)),
  transplant = numbers(coxph(Surv(s, exit, status == 1) ~ last + age + s + I(s^2), stacked, cluster = id)),
  mixed = numbers(coxph(y ~ value + slope + age + s + I(s^2), stacked, cluster = id))
), "tests/reference/landmarks_pbcseq.json", auto_unbox = TRUE, digits = NA)
