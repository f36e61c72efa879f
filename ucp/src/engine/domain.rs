//! What the engines of one context have in common.

use std::sync::Arc;

use tagwire_ucs::Result;
use tagwire_ucs::config::Config;
use tagwire_ucs::memory::{Allocation, Region};

use crate::rma::{Regions, Registration};

/// Settings, and the regions that are open to one-sided access.
pub struct Domain {
    config: Config,
    regions: Arc<Regions>,
}

impl Domain {
    pub(crate) fn new(config: Config) -> Self {
        Self { regions: Arc::new(Regions::new(config.transports)), config }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn register(
        &self,
        region: Region,
        allocation: Option<Allocation>,
    ) -> Result<Registration> {
        self.regions.register(region, allocation)
    }

    pub(super) fn regions(&self) -> &Arc<Regions> {
        &self.regions
    }
}
