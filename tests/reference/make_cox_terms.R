# Run from the repository's root: Rscript tests/reference/make_cox_terms.R
suppressMessages({library(survival); library(splines); library(jsonlite)})
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 50)

save <- function(case, model, fit, ...) {
  values <- list(case = case, R = as.character(getRversion()),
                 packages = list(survival = packageDescription("survival")$Version), model = model,
                 call = paste(trimws(deparse(fit$call)), collapse = " "), coef = as.list(coef(fit)),
                 vcov_robust = fit$var, vcov_model = fit$naive.var,
                 loglik = fit$loglik[2], loglik_null = fit$loglik[1], ...)
  write_json(values, sprintf("tests/reference/cox_terms_%s.json", case), auto_unbox = TRUE, digits = NA)
}

veteran <- read.csv("data/veteran.csv")
veteran <- transform(veteran, id = seq_along(time) - 1, centre = (seq_along(time) - 1) %% 20)
about <- "veteran.csv; the centre of 0-based row i is i mod 20."
for (ties in c("efron", "breslow")) {
  fit <- coxph(Surv(time, status) ~ trt + karno + tt(karno) + strata(celltype), veteran,
               tt = function(x, t, ...) x * log(t), cluster = centre, ties = ties, control = tight)
  save(paste0("tt_", ties), about, fit)
}

knots <- quantile(veteran$time[veteran$status == 1], 0:3 / 3)
shape <- function(t) ns(t, knots = knots[2:3], Boundary.knots = knots[c(1, 4)])
fit <- coxph(Surv(time, status) ~ trt + karno + tt(karno), veteran,
             tt = function(x, t, ...) x * shape(t), cluster = id, control = tight)
times <- c(10, 50, 200)
rows <- cbind(0, 1, shape(times))
save("spline", about, fit, times = times, effect = drop(rows %*% coef(fit)),
     effect_se = sqrt(diag(rows %*% fit$var %*% t(rows))),
     constant_chi2 = drop(coef(fit)[3:5] %*% solve(fit$var[3:5, 3:5], coef(fit)[3:5])))

split <- survSplit(Surv(time, status) ~ ., veteran, cut = 90, episode = "period")
split <- transform(split, late = karno * (period == 2), shift = age / 50)
fit <- coxph(Surv(tstart, time, status) ~ trt + karno + late + offset(shift), split,
             cluster = id, control = tight)
plain <- coxph(Surv(tstart, time, status) ~ trt + karno + late + offset(shift), split,
               ties = "breslow", control = tight)
new <- with(veteran[1, ], data.frame(id = 1, tstart = c(0, 90), time = c(90, 400), status = 0, trt = trt,
                                     karno = karno, late = c(0, karno), shift = age / 50))
curve <- summary(survfit(plain, newdata = new, id = id, conf.type = "log-log"), times = c(50, 200))
save("offset", about, fit, martingale = unname(drop(rowsum(resid(fit), split$id))),
     schoenfeld = unname(resid(fit, "schoenfeld")), breslow_forecast = cbind(curve$surv, curve$lower, curve$upper))

visits <- transform(read.csv("data/pbcseq.csv"), year = day / 365.25, years = futime / 365.25)
visits$oedema <- c("none", "slight", "strong")[1 + 2 * visits$edema]
first <- visits[!duplicated(visits$id), ]
spells <- tmerge(first[c("id", "trt", "age", "sex")], first, id = id, death = event(years, status == 2))
spells <- tmerge(spells, visits, id = id, lbili = tdc(year, log(bili)), oedema = tdc(year, oedema),
                 earlier = tdc(ifelse(year == 0, 0, year + 0.9), log(bili)))
spells <- survSplit(Surv(tstart, tstop, death) ~ ., spells, cut = 3, episode = "period")
spells <- transform(spells, centre = id %% 25, w = 1 + id %% 3, both = lbili * trt, late = lbili * (period == 2))
fit <- coxph(Surv(tstart, tstop, death) ~ lbili + oedema + earlier + trt + both + late + offset(age / 25) +
               strata(sex), spells, weights = w, cluster = centre, control = tight)
save("last_value", paste("pbcseq.csv, death, values carried forward; the centre is id mod 25 and the weight",
                         "1 + id mod 3; earlier is log(bili) 0.9 years before, and late is it after year 3."), fit)
