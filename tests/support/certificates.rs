//! Certificates for tests, good and bad.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DistinguishedName, DnType,
    DnValue, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

/// A certificate authority.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The certificate.
    pub certificate: String,
    /// The key, in PKCS #8.
    pub key: String,
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Acme");
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(name.as_bytes().to_vec().into());
    params
}

fn expire(params: &mut CertificateParams) {
    params.not_after = date_time_ymd(2020, 1, 1);
}

impl Authority {
    /// A new one with this name.
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `CN=name,O=Acme` at these hosts.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> Identity {
        self.sign(params(name, hosts))
    }

    /// A certificate whose subject ends in an `emailAddress`, as `openssl req` makes them.
    pub fn issue_with_email(&self, name: &str, email: &str) -> Identity {
        let mut params = params(name, &[]);
        let email_address = DnType::from_oid(&[1, 2, 840, 113549, 1, 9, 1]);
        params.distinguished_name.push(email_address, DnValue::Ia5String(email.try_into().unwrap()));
        self.sign(params)
    }

    /// A certificate whose subject has just these attributes, each by its OID.
    pub fn issue_to(&self, attributes: &[(&[u64], &str)]) -> Identity {
        let mut params = params("any", &[]);
        params.distinguished_name = DistinguishedName::new();
        for (oid, value) in attributes {
            params.distinguished_name.push(DnType::from_oid(oid), *value);
        }
        self.sign(params)
    }

    /// Issues a certificate that expired years ago.
    pub fn issue_expired(&self, name: &str, hosts: &[&str]) -> Identity {
        let mut params = params(name, hosts);
        expire(&mut params);
        self.sign(params)
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A revocation list with the certificate that was issued for this name.
    pub fn revoke(&self, name: &str) -> String {
        let (serial_number, then) = (name.as_bytes().to_vec().into(), date_time_ymd(2020, 1, 1));
        let revoked =
            RevokedCertParams { serial_number, revocation_time: then, reason_code: None, invalidity_date: None };
        let list = CertificateRevocationListParams {
            this_update: then,
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }
}

impl Identity {
    /// One that signs itself and claims to be an authority, as `openssl req -x509` makes them.
    pub fn self_signed(hosts: &[&str], is_expired: bool) -> Self {
        let (mut params, key) = (params("self", hosts), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        if is_expired {
            expire(&mut params);
        }
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }
}
