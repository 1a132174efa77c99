//! The keys that may open a SOPS file, and how `sops` is given them.

use std::{collections::BTreeMap, io, path::Path};

use crate::{
    config::{CloudSpec, RepoConfigSpec},
    model::{Digest, decode_base64, json::text},
    render::{Output, RenderContext},
    sys::{
        credential_file,
        tool::{Run, Scratch},
    },
    yaml,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cloud {
    Aws,
    Gcp,
    Azure,
}

/// It has no `Debug`, which would show them.
#[derive(Default)]
pub(in crate::render) struct Keys {
    age: Vec<String>,
    gpg: Vec<String>,
    vault_token: Option<String>,
    /// `None` for a token that came with the document, and so goes where its files say.
    pub(super) vault_address: Option<String>,
    /// Each with its credentials, or with `None` for towline's own identity.
    clouds: BTreeMap<Cloud, Option<String>>,
}

impl Cloud {
    /// The start of the names of the variables that its SDK reads.
    fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Aws => &["AWS_"],
            Self::Gcp => &["GOOGLE_", "GCE_"],
            Self::Azure => &["AZURE_", "IDENTITY_", "MSI_"],
        }
    }

    /// The variables for credentials in the format of Flux's Secrets.
    fn variables(self, credentials: &str) -> Result<Vec<(&'static str, String)>, String> {
        let names: &[(&str, &str)] = match self {
            Self::Gcp => return Ok(vec![("GOOGLE_CREDENTIALS", credentials.into())]),
            Self::Aws => &[
                ("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
                ("aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"),
                ("aws_session_token", "AWS_SESSION_TOKEN"),
            ],
            Self::Azure => &[
                ("clientId", "AZURE_CLIENT_ID"),
                ("clientSecret", "AZURE_CLIENT_SECRET"),
                ("tenantId", "AZURE_TENANT_ID"),
            ],
        };
        let fields =
            yaml::read(credentials.as_bytes()).into_iter().flatten().next().map(|it| it.value).unwrap_or_default();
        // Without them, the SDK would go on to the identity of the machine.
        if let Some((lacking, _)) = names[..2].iter().find(|(field, _)| text(&fields[field]).is_empty()) {
            return Err(format!("the credentials for {self:?} have no `{lacking}`"));
        }
        let given = names.iter().map(|(field, name)| (*name, text(&fields[field]).to_owned()));
        Ok(given.filter(|(_, value)| !value.is_empty()).collect())
    }
}

impl Keys {
    /// The names are those of Flux's Secrets.
    pub(super) fn of_secret(data: BTreeMap<String, String>) -> Self {
        let mut keys = Self::default();
        for (name, value) in data {
            match name.as_str() {
                _ if name.ends_with(".agekey") => keys.age.push(value.trim().into()),
                _ if name.ends_with(".asc") => keys.gpg.push(value),
                "sops.vault-token" => keys.vault_token = Some(value.trim().into()),
                "sops.aws-kms" => keys.clouds.extend([(Cloud::Aws, Some(value))]),
                "sops.gcp-kms" => keys.clouds.extend([(Cloud::Gcp, Some(value))]),
                "sops.azure-kv" => keys.clouds.extend([(Cloud::Azure, Some(value))]),
                _ => {}
            }
        }
        keys
    }

    fn of_config(spec: &RepoConfigSpec) -> io::Result<Self> {
        let read = |field: &str, path: &Path| {
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{field} cannot be read: {error}"));
            credential_file::read(path).map_err(named)
        };
        let mut keys = Self::default();
        keys.age.extend(spec.sops_age_key_file.as_deref().map(|path| read("sopsAgeKeyFile", path)).transpose()?);
        let Some(sops) = &spec.sops else { return Ok(keys) };
        keys.gpg.extend(sops.gpg_keys_file.as_deref().map(|path| read("sops.gpgKeysFile", path)).transpose()?);
        if let Some(vault) = &sops.vault {
            keys.vault_token = Some(read("sops.vault.tokenFile", &vault.token_file)?.trim().into());
            keys.vault_address = Some(vault.address.clone());
        }
        for (cloud, given) in [(Cloud::Aws, &sops.aws), (Cloud::Gcp, &sops.gcp), (Cloud::Azure, &sops.azure)] {
            if let Some(CloudSpec { credentials_file }) = given {
                keys.clouds
                    .insert(cloud, credentials_file.as_deref().map(|it| read("credentialsFile", it)).transpose()?);
            }
        }
        Ok(keys)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.age.is_empty() && self.are_only_age()
    }

    pub(super) fn are_only_age(&self) -> bool {
        self.gpg.is_empty() && self.vault_token.is_none() && self.clouds.is_empty()
    }

    /// Whether there is a key for this list in a file's metadata.
    pub(super) fn has(&self, list: &str) -> bool {
        match list {
            "age" => true,
            "pgp" => !self.gpg.is_empty(),
            "hc_vault" => self.vault_token.is_some(),
            "kms" => self.clouds.contains_key(&Cloud::Aws),
            "gcp_kms" => self.clouds.contains_key(&Cloud::Gcp),
            "azure_kv" => self.clouds.contains_key(&Cloud::Azure),
            _ => false,
        }
    }

    fn digest(&self) -> Digest {
        Digest::of(self.age.iter().chain(&self.gpg).chain(&self.vault_token).chain(self.clouds.values().flatten()))
    }

    pub(super) fn give_to<'a>(&self, mut run: Run<'a>, scratch: &Scratch) -> Result<Run<'a>, String> {
        run = run.env("SOPS_AGE_KEY", self.age.join("\n"));
        if !self.gpg.is_empty() {
            // sops reads this keyring by itself, so it needs neither `gpg` nor an agent.
            let keyring = unarmoured(&self.gpg.join("\n")).ok_or(NO_PRIVATE_KEY)?;
            std::fs::write(scratch.home().join("secring.gpg"), keyring).map_err(|error| error.to_string())?;
            run = run.env("GNUPGHOME", scratch.home());
        }
        if let Some(token) = &self.vault_token {
            run = run.env("VAULT_TOKEN", token);
        }
        for (cloud, credentials) in &self.clouds {
            if let Some(credentials) = credentials {
                for (name, value) in cloud.variables(credentials)? {
                    run = run.env(name, value);
                }
                continue;
            }
            for (name, value) in std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            {
                if !cloud.prefixes().iter().any(|prefix| name.starts_with(prefix)) {
                    continue;
                }
                if name.ends_with("_FILE") || name.ends_with("_PATH") || name == "GOOGLE_APPLICATION_CREDENTIALS" {
                    run = run.may_read(Path::new(&value));
                }
                run = run.env(&name, value);
            }
        }
        Ok(run)
    }
}

const NO_PRIVATE_KEY: &str = "the OpenPGP keys hold no private one; export it with `gpg --armor --export-secret-keys`";

/// The bytes of all private key blocks. Headers have a colon, and the checksum starts with `=`.
fn unarmoured(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for block in text.split("-----BEGIN PGP PRIVATE KEY BLOCK-----").skip(1) {
        let lines = block.split("-----END").next()?.lines().map(str::trim);
        bytes.extend(decode_base64(&lines.filter(|it| !it.contains(':') && !it.starts_with('=')).collect::<String>())?);
    }
    (!bytes.is_empty()).then_some(bytes)
}

impl RenderContext<'_> {
    pub(in crate::render) fn peek_sops_keys(&self) -> (io::Result<Keys>, Digest) {
        let may_decrypt = self.output == Output::Applied && self.env.isolation.is_none();
        let keys = if may_decrypt { Keys::of_config(&self.env.config.spec) } else { Ok(Keys::default()) };
        let digest = keys.as_ref().unwrap_or(&Keys::default()).digest();
        (keys, digest)
    }

    /// A render's only way to the RepoConfig's keys. It gets none if its output is committed, or is for a plan.
    pub(super) fn sops_keys(&self) -> io::Result<Keys> {
        let (keys, digest) = self.peek_sops_keys();
        self.inputs.borrow_mut().sops_keys = Some(digest);
        keys
    }
}
