//! Client quotas: whom one can be set for, its record, and which one applies to a client (KIP-257).

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ottla_protocol::{
    messages,
    messages::describe_client_quotas::{EntityData, ValueData},
};

pub(crate) const USER: &str = "user";
pub(crate) const CLIENT_ID: &str = "client-id";
pub(crate) const IP: &str = "ip";

messages! {
    /// All the quotas of one entity.
    pub(crate) struct QuotaRecord {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }
}

/// What a quota limits. Each is a rate per second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QuotaKind {
    ConnectionsCreated,
    BytesFetched,
    PartitionsMutated,
    BytesProduced,
    /// In hundredths of a second that a thread is busy.
    RequestTime,
}

impl QuotaKind {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::ConnectionsCreated => "connection_creation_rate",
            Self::BytesFetched => "consumer_byte_rate",
            Self::PartitionsMutated => "controller_mutation_rate",
            Self::BytesProduced => "producer_byte_rate",
            Self::RequestTime => "request_percentage",
        }
    }

    /// Addresses have one kind of quota, and users and client ids have all the others.
    pub(crate) fn parse(key: &str, entity: &QuotaEntity) -> Result<Self, String> {
        let kinds: &[Self] = if entity.ip == EntityName::Absent {
            &[Self::BytesFetched, Self::PartitionsMutated, Self::BytesProduced, Self::RequestTime]
        } else {
            &[Self::ConnectionsCreated]
        };
        kinds.iter().copied().find(|kind| kind.key() == key).ok_or_else(|| format!("Invalid configuration key {key}"))
    }

    pub(crate) fn check(self, rate: f64) -> Result<(), String> {
        let key = self.key();
        let (largest, java_type) = match self {
            _ if !rate.is_finite() => return Err(format!("Quota {key} must be a finite number")),
            _ if rate <= 0.0 => return Err(format!("Quota {key} must be greater than 0")),
            Self::PartitionsMutated | Self::RequestTime => return Ok(()),
            Self::ConnectionsCreated => (f64::from(i32::MAX), "an INT"),
            Self::BytesFetched | Self::BytesProduced => (i64::MAX as f64, "a LONG"),
        };
        if rate > largest {
            Err(format!("Proposed value for {key} is too large for {java_type}."))
        } else if rate.fract() > 1e-6 {
            Err(format!("{key} cannot be a fractional value."))
        } else {
            Ok(())
        }
    }
}

/// One part of an entity.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EntityName {
    #[default]
    Absent,
    /// Everybody who has no quota under their own name.
    Default,
    Named(Arc<str>),
}

/// Whom quotas are set for: a user, a client id, both, or an address.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QuotaEntity {
    user: EntityName,
    client_id: EntityName,
    ip: EntityName,
}

impl QuotaEntity {
    pub(crate) fn of_client(user: &str, client_id: Arc<str>) -> Self {
        Self { user: EntityName::Named(user.into()), client_id: EntityName::Named(client_id), ip: EntityName::Absent }
    }

    pub(crate) fn of_address(address: IpAddr) -> Self {
        Self { ip: EntityName::Named(address.to_string().into()), ..Self::default() }
    }

    /// As in Kafka, of two parts with the same type the last counts.
    pub(crate) fn parse(parts: &[EntityData]) -> Result<Self, String> {
        let mut entity = Self::default();
        for EntityData { entity_type, entity_name } in parts {
            let part = match entity_type.as_str() {
                USER => &mut entity.user,
                CLIENT_ID => &mut entity.client_id,
                IP => &mut entity.ip,
                _ => return Err(format!("Unhandled client quota entity type: {entity_type}")),
            };
            *part = match entity_name.as_deref() {
                None => EntityName::Default,
                Some("") => return Err(format!("Empty {entity_type} not supported")),
                Some(name) if entity_type == IP => {
                    let invalid = |_| format!("{name} is not a valid IP or resolvable host. Names are not looked up");
                    EntityName::Named(name.parse::<IpAddr>().map_err(invalid)?.to_canonical().to_string().into())
                }
                Some(name) => EntityName::Named(name.into()),
            };
        }
        if parts.is_empty() {
            return Err("Invalid empty client quota entity".to_owned());
        }
        if entity.ip != EntityName::Absent && parts.iter().any(|part| part.entity_type != IP) {
            return Err("Invalid quota entity combination, an IP cannot be combined with a user or a client id".into());
        }
        Ok(entity)
    }

    pub(crate) fn to_wire(&self) -> Vec<EntityData> {
        let parts = [(CLIENT_ID, &self.client_id), (IP, &self.ip), (USER, &self.user)];
        let parts = parts.into_iter().filter_map(|(entity_type, name)| {
            let entity_name = match name {
                EntityName::Absent => return None,
                EntityName::Default => None,
                EntityName::Named(name) => Some(name.to_string()),
            };
            Some(EntityData { entity_type: entity_type.to_owned(), entity_name })
        });
        parts.collect()
    }
}

/// The quota that applies to a client.
#[derive(Debug)]
pub(crate) struct Quota {
    pub(crate) kind: QuotaKind,
    pub(crate) rate: f64,
    /// Who shares it: under a user's quota all clients of that user do, and under a default each user has their own.
    pub(crate) shared_by: QuotaEntity,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct QuotaImage(BTreeMap<QuotaEntity, BTreeMap<QuotaKind, f64>>);

impl QuotaRecord {
    pub(crate) fn of(entity: &QuotaEntity, rates: &BTreeMap<QuotaKind, f64>) -> Self {
        let values = rates.iter().map(|(kind, &value)| ValueData { key: kind.key().to_owned(), value });
        Self { entity: entity.to_wire(), values: values.collect() }
    }

    pub(super) fn parse(&self) -> Result<(QuotaEntity, BTreeMap<QuotaKind, f64>), String> {
        let entity = QuotaEntity::parse(&self.entity)?;
        let mut rates = BTreeMap::new();
        for ValueData { key, value } in &self.values {
            let kind = QuotaKind::parse(key, &entity)?;
            kind.check(*value)?;
            rates.insert(kind, *value);
        }
        Ok((entity, rates))
    }
}

impl QuotaImage {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = QuotaRecord> {
        self.0.iter().map(|(entity, rates)| QuotaRecord::of(entity, rates))
    }

    pub(crate) fn rates_of(&self, entity: &QuotaEntity) -> BTreeMap<QuotaKind, f64> {
        self.0.get(entity).cloned().unwrap_or_default()
    }

    /// The most specific quota of a kind. The user counts before the client id, and a name before a default.
    pub(crate) fn find(&self, kind: QuotaKind, client: &QuotaEntity) -> Option<Quota> {
        let widening = |name: &EntityName| match name {
            EntityName::Named(_) => vec![name.clone(), EntityName::Default, EntityName::Absent],
            _ => vec![EntityName::Absent],
        };
        let own = |set: &EntityName, name: &EntityName| if *set == EntityName::Absent { set } else { name }.clone();
        for user in widening(&client.user) {
            for client_id in widening(&client.client_id) {
                for ip in widening(&client.ip) {
                    let entity = QuotaEntity { user: user.clone(), client_id: client_id.clone(), ip };
                    if let Some(&rate) = self.0.get(&entity).and_then(|rates| rates.get(&kind)) {
                        let shared_by = QuotaEntity {
                            user: own(&entity.user, &client.user),
                            client_id: own(&entity.client_id, &client.client_id),
                            ip: client.ip.clone(),
                        };
                        return Some(Quota { kind, rate, shared_by });
                    }
                }
            }
        }
        None
    }

    pub(super) fn replay(&mut self, record: &QuotaRecord) {
        match record.parse() {
            Ok((entity, rates)) if rates.is_empty() => drop(self.0.remove(&entity)),
            Ok((entity, rates)) => drop(self.0.insert(entity, rates)),
            // A record is checked before it is stored, and when it is read.
            Err(_) => {}
        }
    }
}
