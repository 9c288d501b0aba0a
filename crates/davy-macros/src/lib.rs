//! Internal to davy: the attribute that declares ops. `docs/architecture.md` describes its use.

#![forbid(unsafe_code)]

mod declaration;
mod methods;
mod table;

use proc_macro::TokenStream;
use quote::quote;
use syn::{ImplItem, ItemImpl, parse_macro_input};

use declaration::Op;

/// Turns each function of `impl Tensor` or `impl Family for Tensor` into a declared op: Rust
/// methods, and an entry in the table from which the Python names and stubs are made. The second
/// form also defines the trait `Family`.
#[proc_macro_attribute]
pub fn ops(_: TokenStream, block: TokenStream) -> TokenStream {
    expand(parse_macro_input!(block as ItemImpl)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(block: ItemImpl) -> syn::Result<proc_macro2::TokenStream> {
    let parse = |item: ImplItem| match item {
        ImplItem::Fn(function) => Op::parse(function),
        other => Err(syn::Error::new_spanned(other, "only functions can be ops")),
    };
    let ops = block.items.into_iter().map(parse).collect::<syn::Result<Vec<_>>>()?;
    let body_signatures = ops.iter().map(Op::body_signature);
    let bodies = ops.iter().map(Op::body);
    let entries = ops.iter().enumerate().flat_map(|(position, op)| table::entries(op, position));
    let methods: Vec<_> = ops.iter().flat_map(methods::of).collect();
    let (attributes, signatures, blocks): (Vec<_>, Vec<_>, Vec<_>) =
        methods.iter().map(|method| (&method.attributes, &method.signature, &method.block)).collect();

    let (family, implementation) = match &block.trait_ {
        Some((_, family, _)) => {
            let docs = &block.attrs;
            (
                quote! { #(#docs)* pub trait #family: ::davy_core::schema::Sealed { #(#attributes #signatures;)* } },
                quote! { impl #family for ::davy_core::Tensor { #(#[inline] #signatures #blocks)* } },
            )
        }
        None => (
            quote! {},
            quote! { impl ::davy_core::Tensor { #(#attributes #[inline] pub #signatures #blocks)* } },
        ),
    };
    Ok(quote! {
        #family
        const _: () = {
            trait Bodies { #(#body_signatures;)* }
            impl Bodies for ::davy_core::Tensor { #(#bodies)* }
            #implementation
            #(#entries)*
        };
    })
}
