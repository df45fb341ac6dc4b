//! Image references, spelled the way that runtimes spell them.

/// Fills in the default registry and tag. A digest overrides a tag.
pub fn canonical(reference: &str) -> String {
    let (name, digest) = reference.split_once('@').map_or((reference, None), |(name, digest)| (name, Some(digest)));
    let (repository, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    let (registry, path) = match repository.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", repository),
    };
    let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    let (separator, version) = digest.map_or((":", tag), |digest| ("@", digest));
    [registry, "/", library, path, separator, version].concat()
}

/// Whether `other` can be the name under which the same pull also recorded `image`. Both are canonical.
pub fn is_alias(image: &str, other: &str) -> bool {
    let by_digest = other.split_once('@').and_then(|(repository, _)| image.strip_prefix(repository));
    image == other || by_digest.is_some_and(|version| version.starts_with(':'))
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn spellings_of_one_image_agree() {
        for (written, expected) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("team/app", "docker.io/team/app:latest"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
            ("example.com/app:1@sha256:ab", "example.com/app@sha256:ab"),
        ] {
            assert_eq!(canonical(written), expected);
            assert_eq!(canonical(expected), expected);
        }
    }
}
