//! Why a server could not be reached, in words that an operator can act on.

/// The error and its causes. For a certificate that other tools accept, it also says what is wrong.
pub fn cause_of(error: &anyhow::Error) -> String {
    // The client libraries pass on a TLS error as text alone.
    let cause = format!("{error:#}");
    match CERTIFICATE_FAULTS.iter().find(|(name, _)| cause.contains(name)) {
        Some((_, meaning)) => format!("the server's certificate {meaning} ({cause})"),
        None => cause,
    }
}

/// Keeps only the cause of an API error, for code that logs the error and answers no caller.
pub fn into_anyhow(error: doorbell_core::Error) -> anyhow::Error {
    anyhow::anyhow!(error.cause)
}

const CERTIFICATE_FAULTS: [(&str, &str); 2] = [
    (
        "CaUsedAsEndEntity",
        "is marked as a CA's, as `openssl req -x509` does by default; make it with \
         `-addext basicConstraints=critical,CA:FALSE` and a subjectAltName",
    ),
    ("UnsupportedCertVersion", "is of X.509 version 1; make one with a subjectAltName"),
];
