//! The Rust methods of an op.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;
use syn::ext::IdentExt;

use crate::declaration::{Op, Param, Receiver, Role, is_named};

pub struct Method {
    pub attributes: TokenStream,
    pub signature: TokenStream,
    pub block: TokenStream,
}

/// `name` takes the required parameters and `name_with` all of them; so for `name_` and `name_with_`.
pub fn of(op: &Op) -> Vec<Method> {
    let own = &op.function.sig.ident;
    let name = own.unraw().to_string();
    let stem = name.trim_end_matches('_');
    let mut methods = vec![method(op, own.clone(), false, false)];
    let has_defaults = op.passed().any(|param| param.default.is_some());
    if has_defaults {
        methods.push(method(op, format_ident!("{stem}_with{}", &name[stem.len()..]), true, false));
    }
    if op.inplace {
        methods.push(method(op, format_ident!("{stem}_"), false, true));
    }
    if op.inplace && has_defaults {
        methods.push(method(op, format_ident!("{stem}_with_"), true, true));
    }
    methods
}

fn method(op: &Op, name: Ident, takes_all: bool, in_place: bool) -> Method {
    let (mut inputs, mut bindings, mut lifetime) = (Vec::new(), Vec::new(), None);
    for param in op.passed() {
        let Param { ident, ty, role, .. } = param;
        match param.default_value().filter(|_| !takes_all) {
            Some(default) => bindings.push(quote!(let #ident: #ty = #default;)),
            None if *role == Role::Converted => {
                // `impl Trait` cannot leave a lifetime out.
                let borrowed = is_named(ty, "Operand").then(|| quote!(<'a>));
                inputs.push(quote!(#ident: impl Into<#ty #borrowed>));
                lifetime = lifetime.or(borrowed);
                bindings.push(quote!(let #ident: #ty = #ident.into();));
            }
            None => inputs.push(quote!(#ident: #ty)),
        }
    }
    let (receiver, this) = match op.receiver {
        Receiver::None => (quote!(), quote!()),
        Receiver::Exclusive => (quote!(&mut self,), quote!(let this = self;)),
        Receiver::Shared | Receiver::Operand => (quote!(&self,), quote!(let this = self;)),
    };
    let (docs, output, call) = (&op.docs, &op.function.sig.output, op.call(quote!(this), in_place));
    let shown = format!("{}{}", op.names[0], if in_place { "_" } else { "" });
    let note = in_place.then(|| quote!(#[doc = ""] #[doc = "Writes the result into `self`."]));
    let hidden = op.hidden.then(|| quote!(#[doc(hidden)]));
    Method {
        attributes: quote!(#(#docs)* #note #hidden #[allow(clippy::wrong_self_convention)]),
        signature: quote!(fn #name #lifetime(#receiver #(#inputs),*) #output),
        block: quote!({ #this #(#bindings)* #call.map_err(|error| error.in_op(#shown)) }),
    }
}
