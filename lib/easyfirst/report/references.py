"""The works that a report may cite, each under the words by which its text does."""

WORKS = {
    "Abedeen et al. 2023": "Abedeen I, et al. FracAtlas. Scientific Data 10, 521 (2023).",
    "Armato et al. 2011": "Armato SG, et al. The Lung Image Database Consortium (LIDC) and Image"
    " Database Resource Initiative (IDRI). Medical Physics 38, 915–931 (2011).",
    "Aubreville et al. 2023": "Aubreville M, et al. A comprehensive multi-domain dataset for"
    " mitotic figure detection. Scientific Data 10, 484 (2023).",
    "Banerjee et al. 2026": "Banerjee S, et al. Benchmarking deep learning and vision foundation"
    " models for atypical vs. normal mitosis classification. MELBA 2026:006.",
    "Bertram et al. 2025": "Bertram CA, et al. Histologic dataset of normal and atypical mitotic"
    " figures on human breast cancer (AMi-Br). doi:10.1007/978-3-658-47422-5_25 (2025).",
    "Cohen 1960": "Cohen J. A coefficient of agreement for nominal scales. Educational and"
    " Psychological Measurement 20, 37–46 (1960).",
    "DeLong et al. 1988": "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two"
    " or more correlated receiver operating characteristic curves. Biometrics 44, 837–845 (1988).",
    "Fleiss 1971": "Fleiss JL. Measuring nominal scale agreement among many raters. Psychological"
    " Bulletin 76, 378–382 (1971).",
    "Hillis 2007": "Hillis SL. A comparison of denominator degrees of freedom methods for multiple"
    " observer ROC analysis. Statistics in Medicine 26, 596–619 (2007).",
    "Obuchowski 1997": "Obuchowski NA. Nonparametric analysis of clustered ROC curve data."
    " Biometrics 53, 567–578 (1997).",
    "Obuchowski and Rockette 1995": "Obuchowski NA, Rockette HE. Hypothesis testing of diagnostic"
    " accuracy for multiple readers and multiple tests. Communications in Statistics: Simulation"
    " and Computation 24, 285–308 (1995).",
    "Wei et al. 2021": "Wei J, et al. Learn like a pathologist: curriculum learning by annotator"
    " agreement for histopathology image classification. WACV (2021).",
    "Wilson 1927": "Wilson EB. Probable inference, the law of succession, and statistical"
    " inference. Journal of the American Statistical Association 22, 209–212 (1927).",
    "Wu et al. 2021": "Wu X, Dyer E, Neyshabur B. When do curricula work? ICLR (2021).",
    "Zhou et al. 2023": "Zhou Z, et al. Human not in the loop: objective sample difficulty measures"
    " for curriculum learning. ISBI (2023).",
}


def cited_in(text: str) -> list[str]:
    return [work for words, work in WORKS.items() if words in text]
