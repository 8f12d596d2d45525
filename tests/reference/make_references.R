# Run from the repository's root: Rscript tests/reference/make_references.R
suppressMessages({library(survival); library(lme4); library(splines); library(jsonlite)})

save <- function(case, package, model, call, values) {
  versions <- setNames(list(packageDescription(package)$Version), package)
  head <- list(case = case, R = as.character(getRversion()), packages = versions, model = model, call = call)
  write_json(c(head, values), sprintf("tests/reference/%s.json", case), auto_unbox = TRUE, digits = NA)
}

veteran <- read.csv("data/veteran.csv")
row <- seq_len(nrow(veteran)) - 1
hard <- transform(veteran, exit = ceiling(time / 30), w = 0.5 + 0.5 * (row %% 4), id = row)
hard$entry <- pmin(row %% 3, hard$exit - 1)
for (ties in c("efron", "breslow")) {
  formula <- Surv(entry, exit, status) ~ karno + celltype + strata(trt)
  fit <- coxph(formula, hard, weights = w, cluster = id, ties = ties)
  plain <- coxph(formula, hard, ties = ties)
  baseline <- survfit(fit, newdata = data.frame(karno = 0, celltype = "adeno"), se.fit = FALSE)
  transforms <- c(km = "km", identity = "identity", log = "log", rank = "rank")
  save(paste0("cox_hard_", ties), "survival",
       paste("veteran.csv with exit = ceiling(time / 30) and, for 0-based row i, entry = min(i mod 3, exit - 1)",
             "and weight 0.5 + 0.5 (i mod 4). The tests of proportional hazards are of the unweighted fit."),
       sprintf("coxph(%s, weights = w, cluster = id, ties = '%s')", deparse(formula), ties),
       list(coef = as.list(coef(fit)), vcov_robust = fit$var, vcov_model = fit$naive.var,
            loglik = fit$loglik[2], loglik_null = fit$loglik[1],
            martingale = unname(resid(fit)), schoenfeld = unname(resid(fit, "schoenfeld")),
            dfbeta = unname(resid(fit, "dfbeta", weighted = FALSE)),
            cumhaz = baseline$cumhaz[baseline$n.event > 0],
            zph = lapply(transforms, function(g) unname(cox.zph(plain, transform = g)$table))))
}

pbc <- transform(read.csv("data/pbcseq.csv"), year = day / 365.25)
formula <- log(bili) ~ ns(year, 3) * sex + poly(age, 2) + factor(trt) + (ns(year, 2) | id)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
for (method in c("ml", "reml")) {
  fit <- lmer(formula, pbc, REML = method == "reml", control = tight)
  save(paste0("lmm_rich_", method), "lme4", "pbcseq.csv with year = day / 365.25; fitted values of the first 20 rows.",
       sprintf("lmer(%s, REML = %s)", paste(deparse(formula), collapse = ""), method == "reml"),
       list(logLik = as.numeric(logLik(fit)), sigma = sigma(fit), fitted = unname(fitted(fit)[1:20])))
}
