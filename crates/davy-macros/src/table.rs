//! An op's entries in the table.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Lit, Meta, ReturnType};

use crate::declaration::{Op, Param, Receiver, Role};

pub fn entries(op: &Op, position: usize) -> Vec<TokenStream> {
    let forms = [(!op.places.is_empty()).then_some(false), op.inplace.then_some(true)];
    forms.into_iter().flatten().map(|in_place| entry(op, position, in_place)).collect()
}

fn entry(op: &Op, position: usize, in_place: bool) -> TokenStream {
    let (mut params, mut bindings) = (Vec::new(), Vec::new());
    let receiver = match op.receiver {
        Receiver::None => None,
        Receiver::Operand if !in_place => Some(quote!(::davy_core::Operand)),
        _ => Some(quote!(&::davy_core::Tensor)),
    };
    if let Some(ty) = receiver {
        params.push(quote!(Param::of::<#ty>("input", None, false)));
        bindings.push(quote!(let this: #ty = Argument::read(&arguments[0]);));
    }
    let mut finish = quote!();
    for param in op.passed() {
        let (Param { ident, ty, python_name, keyword_only, .. }, at) = (param, params.len());
        if param.role == Role::Options {
            params.extend((0..5usize).map(|i| quote!(FACTORY_PARAMS[#i])));
            bindings.push(quote!(let (#ident, requires_grad) = factory_options(&arguments[#at..])?;));
            finish = quote!(let result = result.requires_grad_(requires_grad)?;);
            continue;
        }
        let text =
            param.default.as_ref().map(python_literal).map_or(quote!(None), |text| quote!(Some(#text)));
        params.push(quote!(Param::of::<#ty>(#python_name, #text, #keyword_only)));
        let default = param.default_value().map(|default| quote!(Value::Missing => #default,));
        bindings.push(
            quote!(let #ident: #ty = match &arguments[#at] { #default given => Argument::read(given) };),
        );
    }
    if op.receiver == Receiver::Exclusive {
        bindings.push(quote!(let this = &mut this.clone();));
    }
    let call = op.call(quote!(this), in_place);
    let names = op.names.iter().map(|name| format!("{name}{}", if in_place { "_" } else { "" }));
    let places = &op.places;
    let places = match (in_place, op.inplace_function) {
        (false, _) => quote!(#(Place::#places),*),
        (true, false) => quote!(Place::METHOD),
        (true, true) => {
            let places = places.iter().filter(|place| *place != "SPECIAL");
            quote!(#(Place::#places),*)
        }
    };
    let ReturnType::Type(_, returned) = &op.function.sig.output else {
        return quote!(compile_error!("an op returns a `Result`"););
    };
    let (doc, fields, out, exact_out) = (doc_text(op), &op.fields, op.out && !in_place, op.exact_out);
    quote! {
        const _: () = {
            use ::davy_core::schema::*;

            #[allow(unused_variables, clippy::useless_conversion, clippy::match_single_binding)]
            fn run(arguments: &[Value]) -> ::davy_core::Result<Value> {
                #(#bindings)*
                let result = #call?;
                #finish
                Ok(Returned::into_value(result))
            }

            ::davy_core::schema::submit! {
                Schema {
                    names: &[#(#names),*],
                    places: &[#places],
                    doc: #doc,
                    params: &[#(#params),*],
                    returns: <#returned as ReturnedResult>::ANNOTATION,
                    fields: &[#(#fields),*],
                    takes_out: #out,
                    exact_out: #exact_out,
                    order: (module_path!(), line!(), #position),
                    run,
                }
            }
        };
    }
}

fn doc_text(op: &Op) -> String {
    let lines = op.docs.iter().filter_map(|doc| match &doc.meta {
        Meta::NameValue(pair) => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(text.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A default as Python writes it, for signatures.
fn python_literal(default: &Expr) -> String {
    match default {
        Expr::Lit(syn::ExprLit { lit: Lit::Bool(flag), .. }) => {
            if flag.value { "True" } else { "False" }.into()
        }
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => format!("'{}'", text.value()),
        Expr::Lit(literal) => literal.to_token_stream().to_string(),
        Expr::Unary(negated) => format!("-{}", python_literal(&negated.expr)),
        Expr::Reference(reference) => python_literal(&reference.expr),
        Expr::Call(some) if some.args.len() == 1 => python_literal(&some.args[0]),
        Expr::Array(array) if array.elems.len() == 1 => python_literal(&array.elems[0]),
        Expr::Array(array) => {
            format!("({})", array.elems.iter().map(python_literal).collect::<Vec<_>>().join(", "))
        }
        Expr::Path(path) if path.path.is_ident("None") => "None".into(),
        _ => "...".into(),
    }
}
