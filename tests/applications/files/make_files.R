# Writes the R files of test_typed_files.py. Run it in this folder. Every value is invented.
cohort <- data.frame(
  patient = c("007", "007", "010"),
  visit_date = as.Date(c("2020-01-15", "2020-07-03", "2020-02-01")),
  exit_date = as.POSIXct(c("2022-03-04", "2022-03-04", "2021-03-14"), tz = "America/New_York"),
  died = factor(c(1, 1, 0)),
  town = factor(c("Z\u00fcrich", "Z\u00fcrich", "Bern"), levels = c("Z\u00fcrich", "Bern")),
  bili = c(1.25, NA, -0.5),
  alk_phos = c(1200, 15300.5, 950)
)
saveRDS(tibble::as_tibble(cohort), "cohort.rds")

labs <- cohort[c("patient", "visit_date", "bili", "alk_phos")]
people <- cohort[2:3, c("patient", "exit_date", "died", "town")]
fit <- lm(alk_phos ~ 1, cohort)
helper <- function(x) x + 1
save(labs, fit, people, helper, file = "study.RData", compress = "xz")
saveRDS(list(labs = labs, people = people), "list.rds", version = 2)
saveRDS(1:3, "vector.rds")

kinds <- data.frame(
  count = c(1L, NA, 3L),
  sequence = 1:3,
  flag = c(TRUE, FALSE, TRUE),
  unsure = c(TRUE, NA, FALSE),
  word = c("a", NA, "c"),
  nothing = NA_character_,
  assay = c("<200", "350", ">1700"),
  stage = factor(c("late", NA, "early"), levels = c("late", "early"), ordered = TRUE),
  until = as.Date(c("2020-01-15", NA, "9999-12-31")),
  whole_days = structure(c(18276L, NA, 0L), class = c("IDate", "Date")),
  stamp = as.POSIXct(c("2020-07-01 08:30:00", NA, "9999-12-31 00:00:00"), tz = "Europe/Zurich"),
  followed = as.difftime(c(1.5, NA, 2), units = "weeks"),
  row.names = c("x", "y", "z")
)
kinds$scaled <- scale(1:3)
kinds$named <- I(c(a = 1, b = 2, c = 3))
kinds$arm <- structure(
  c(2, 1, NA), labels = c(old = 1, new = 2), class = c("haven_labelled", "vctrs_vctr", "double")
)
saveRDS(kinds, "kinds.rds")

odd <- data.frame(id = 1:2)
odd$outcome <- survival::Surv(c(3, 4), c(1, 0))
odd$items <- list(1:2, "a")
saveRDS(odd, "odd.rds")
saveRDS(data.frame(town = rawToChar(as.raw(c(0x5a, 0xfc, 0x72)))), "latin1.rds", version = 2)
