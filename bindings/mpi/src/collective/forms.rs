//! The macro that gives each collective its three forms: blocking, owned and scoped.
//!
//! An argument's name decides its type in each form, and which method of the `Task` takes it.

macro_rules! collectives {
    ($(
        $(#[$doc:meta])*
        $kind:ident: $name:ident, $start:ident $arguments:tt -> $buffers:tt $(, $mpi:literal, $imp:literal)?;
    )*) => {$(
        collectives!(@generics $buffers, [$(#[$doc])* $(#[doc(alias = $mpi)])?] [$(#[doc(alias = $imp)])?]
            $kind $name $start $arguments $buffers);
    )*};

    (@generics (), $($rest:tt)*) => {
        collectives!(@forms u8, [] [] $($rest)*);
    };
    (@generics ($one:ident), $($rest:tt)*) => {
        collectives!(@forms R::Element, [R: RecvBuffer + ?Sized] [R: RecvBuffer + OwnedBuffer] $($rest)*);
    };
    (@generics ($send:ident, $recv:ident), $($rest:tt)*) => {
        collectives!(@forms R::Element,
            [S: SendBuffer + ?Sized, R: RecvBuffer<Element = S::Element> + ?Sized]
            [S: SendBuffer + OwnedBuffer, R: RecvBuffer<Element = S::Element> + OwnedBuffer]
            $($rest)*);
    };

    (@forms $element:ty, [$($borrowing:tt)*] [$($owning:tt)*] [$($doc:tt)*] [$($alias:tt)*]
        $kind:ident $name:ident $start:ident ($($argument:ident),*) ($($buffer:ident),*)
    ) => {
        impl Communicator {
            $($doc)*
            ///
            /// See the [example](Self#collective-example) and
            /// [how collectives fail](Self#how-collectives-fail).
            #[inline]
            pub fn $name<$($borrowing)*>(&self, $($argument: borrowed!($argument)),*) -> Result<()> {
                // SAFETY: the borrows last until the collective is over.
                #[allow(unused_mut)]
                let mut task = unsafe { Task::new::<$element>(Kind::$kind) };
                $(task.$argument($argument);)*
                self.run(task)
            }

            #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
            /// The [`Collective`] owns any buffers, and gives them back at the end.
            $($alias)*
            #[allow(unused_mut, unused_parens)]
            pub fn $start<$($owning)*>(
                &self,
                $(mut $argument: owned!($argument)),*
            ) -> Collective<($(owned!($buffer)),*)> {
                // SAFETY: the result keeps the buffers untouched until it is over, or leaks them. The
                // operation is `Send` and borrows nothing.
                let pending = unsafe {
                    let mut task = Task::new::<$element>(Kind::$kind);
                    $(task.$argument(lend!($argument, $argument));)*
                    self.start(task)
                };
                Collective::new(pending, ($($buffer),*))
            }
        }

        impl<'scope> Scope<'scope, '_> {
            #[doc = concat!("Starts [`", stringify!($name), "`](Communicator::", stringify!($name), ").")]
            pub fn $start<$($borrowing)*>(
                &self,
                $($argument: scoped!($argument, 'scope)),*
            ) -> PendingCollective {
                // SAFETY: the scope waits for the result or abandons it, and the borrows outlast the
                // scope. The operation is `Send`.
                self.keep_collective(|group| unsafe {
                    #[allow(unused_mut)]
                    let mut task = Task::new::<$element>(Kind::$kind);
                    $(task.$argument($argument);)*
                    group.start(task)
                })
            }
        }
    };
}

macro_rules! borrowed {
    (send) => { &S };
    (recv) => { &mut R };
    (buffer) => { &mut R };
    (op) => { impl Op<R::Element> };
    (root) => { usize };
    ($counts:ident) => { &[usize] };
}

macro_rules! owned {
    (send) => { S };
    (recv) => { R };
    (buffer) => { R };
    (op) => { impl Op<R::Element> + Send + 'static };
    ($other:ident) => { borrowed!($other) };
}

macro_rules! scoped {
    (send, $scope:lifetime) => { &$scope S };
    (recv, $scope:lifetime) => { &$scope mut R };
    (buffer, $scope:lifetime) => { &$scope mut R };
    (op, $scope:lifetime) => { impl Op<R::Element> + Send + $scope };
    ($other:ident, $scope:lifetime) => { borrowed!($other) };
}

/// Passes an owned argument as the borrowed form has it.
macro_rules! lend {
    (send, $value:ident) => {
        &$value
    };
    (recv, $value:ident) => {
        &mut $value
    };
    (buffer, $value:ident) => {
        &mut $value
    };
    ($other:ident, $value:ident) => {
        $value
    };
}

pub(super) use {borrowed, collectives, lend, owned, scoped};
