//! Finding platforms and devices.

use std::fmt;
use std::sync::Arc;

use crate::backend::{DeviceInfo, Handle};
use crate::{Backend, Error, ErrorKind, Result};

/// One installed implementation of a back end. CUDA has exactly one.
#[derive(Clone)]
pub struct Platform<B: Backend>(pub(crate) Handle<B::Platform>);

impl<B: Backend> Platform<B> {
    /// The installed platforms.
    ///
    /// Fails with [`ErrorKind::Unsupported`], saying what is missing, if there is none.
    pub fn all() -> Result<Vec<Self>> {
        Ok(B::platforms()?.into_iter().map(Self).collect())
    }

    /// The name that the driver gives.
    pub fn name(&self) -> Result<String> {
        B::platform_name(&self.0)
    }

    /// The platform's devices.
    pub fn devices(&self) -> Result<Vec<Device<B>>> {
        // SAFETY: a device that a platform lists is valid for the life of the process.
        B::devices(&self.0)?.into_iter().map(|raw| unsafe { crate::make_device(raw) }).collect()
    }
}

impl<B: Backend> fmt::Debug for Platform<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Platform").field(&self.0.raw()).finish()
    }
}

/// A GPU, or any other device that runs kernels. Devices are equal if their native handles are.
///
/// ```no_run
/// use tagwire_sycl::{Cuda, Device};
///
/// for device in Device::<Cuda>::all()? {
///     println!("{} on {}", device.name(), device.platform().name()?);
/// }
/// # Ok::<(), tagwire_sycl::Error>(())
/// ```
#[derive(Clone)]
pub struct Device<B: Backend>(pub(crate) Arc<DeviceInfo<B>>);

impl<B: Backend> Device<B> {
    /// The devices of every platform. It fails as [`Platform::all`] does.
    pub fn all() -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for platform in Platform::all()? {
            devices.extend(platform.devices()?);
        }
        Ok(devices)
    }

    /// The first of [`Device::all`]. It fails as [`Unsupported`](ErrorKind::Unsupported) if there is none.
    pub fn first() -> Result<Self> {
        let none = || Error::new(ErrorKind::Unsupported, format!("there is no {} device", B::NAME));
        Self::all()?.into_iter().next().ok_or_else(none)
    }

    /// The name that the driver gives.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The platform that has this device.
    pub fn platform(&self) -> Platform<B> {
        Platform(self.0.platform.clone())
    }

    /// A sub-buffer must start at a multiple of this many bytes. It is 1 on CUDA.
    pub fn sub_buffer_alignment(&self) -> usize {
        self.0.sub_buffer_alignment
    }

    /// Whether the device can use [`Svm`](crate::Svm).
    pub fn has_svm(&self) -> bool {
        self.0.has_svm
    }
}

impl<B: Backend> PartialEq for Device<B> {
    fn eq(&self, other: &Self) -> bool {
        self.0.handle.raw() == other.0.handle.raw()
    }
}

impl<B: Backend> Eq for Device<B> {}

impl<B: Backend> fmt::Debug for Device<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
