//! The parts of a certificate, of any version. The TLS library reads only version 3, while
//! `openssl x509 -req`, which both servers' manuals have long taught, makes version 1.

use std::ops::RangeInclusive;

use rustls::CertificateError;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use yasna::models::TaggedDerValue;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag, parse_der};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const SUBJECT_ALT_NAME: &[u64] = &[2, 5, 29, 17];

pub(super) struct Certificate {
    /// What the issuer signed.
    pub signed: Vec<u8>,
    pub signature_algorithm: TaggedDerValue,
    pub signature: Vec<u8>,
    pub is_version_1: bool,
    pub issuer: TaggedDerValue,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
    // These stay in DER until they are asked for, which they never are if nothing is to be verified.
    validity: Vec<u8>,
    subject: Vec<u8>,
    extensions: Option<TaggedDerValue>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let (signed, signature_algorithm, (signature, _)) = parse(der, |reader| {
            reader.read_sequence(|parts| {
                Ok((
                    parts.next().read_der()?,
                    parts.next().read_tagged_der()?,
                    parts.next().read_bitvec_bytes()?,
                ))
            })
        })?;
        parse(&signed, |reader| {
            reader.read_sequence(|fields| {
                let version = fields
                    .read_optional(|it| it.read_tagged(Tag::context(0), |it| it.read_u8()))?;
                let _serial = fields.next().read_der()?;
                let _algorithm = fields.next().read_der()?;
                let issuer = fields.next().read_tagged_der()?;
                let validity = fields.next().read_der()?;
                let subject = fields.next().read_der()?;
                let public_key = fields.next().read_der()?.into();
                let mut extensions = None;
                while let Some(field) = fields.read_optional(|it| it.read_tagged_der())? {
                    extensions = Some(field).filter(|it| it.tag() == Tag::context(3));
                }
                Ok(Self {
                    signed: signed.clone(),
                    signature_algorithm,
                    signature,
                    is_version_1: version.unwrap_or(0) == 0 && extensions.is_none(),
                    issuer,
                    public_key,
                    validity,
                    subject,
                    extensions,
                })
            })
        })
    }

    /// In seconds since 1970.
    pub fn validity(&self) -> Result<RangeInclusive<i64>, CertificateError> {
        let time = |reader: BERReader| match reader.lookahead_tag()? {
            TAG_UTCTIME => Ok(reader.read_utctime()?.datetime().unix_timestamp()),
            _ => Ok(reader.read_generalized_time()?.datetime().unix_timestamp()),
        };
        parse(&self.validity, |reader| {
            reader.read_sequence(|ends| Ok(time(ends.next())?..=time(ends.next())?))
        })
    }

    pub fn common_name(&self) -> Result<Option<Vec<u8>>, CertificateError> {
        let mut name = None;
        let mut attribute = |reader: BERReader| {
            reader.read_sequence(|pair| {
                let (kind, value) = (pair.next().read_oid()?, pair.next().read_tagged_der()?);
                if kind.components() == COMMON_NAME {
                    name = Some(value.value().to_vec());
                }
                Ok(())
            })
        };
        parse(&self.subject, |reader| {
            reader.read_sequence_of(|set| set.read_set_of(&mut attribute))
        })?;
        Ok(name)
    }

    pub fn has_alternative_names(&self) -> Result<bool, CertificateError> {
        let Some(extensions) = &self.extensions else {
            return Ok(false);
        };
        let kind = |reader: BERReader| {
            reader.read_sequence(|extension| {
                let kind = extension.next().read_oid()?;
                while extension.read_optional(|it| it.read_der())?.is_some() {}
                Ok(kind)
            })
        };
        let kinds = parse(extensions.value(), |reader| {
            reader.collect_sequence_of(kind)
        })?;
        Ok(kinds
            .iter()
            .any(|kind| kind.components() == SUBJECT_ALT_NAME))
    }
}

fn parse<T>(
    der: &[u8],
    read: impl FnOnce(BERReader) -> ASN1Result<T>,
) -> Result<T, CertificateError> {
    parse_der(der, read).map_err(|_| CertificateError::BadEncoding)
}
