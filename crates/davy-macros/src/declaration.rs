//! Reads one op's declaration.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Expr, FnArg, Ident, ImplItemFn, LitStr, Pat, PatType, Type, parse_quote};

const PLACES: &[&str] =
    &["function", "method", "property", "functional", "linalg", "fft", "special", "private"];

/// How a parameter is passed on.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// `Operand`, `Scalar` or `Dim`: callers may pass whatever converts to one.
    Converted,
    /// Stands for the keywords of a factory.
    Options,
    /// Tells the body whether it runs as the in-place form; callers never see it.
    Dest,
}

pub struct Param {
    pub ident: Ident,
    pub python_name: String,
    pub ty: Type,
    pub role: Role,
    pub default: Option<Expr>,
    pub keyword_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    None,
    Shared,
    /// `&mut self`: the op changes the tensor's shape or storage.
    Exclusive,
    /// The first parameter is an `Operand`, which the method fills with `self`.
    Operand,
}

pub struct Op {
    pub function: ImplItemFn,
    pub docs: Vec<Attribute>,
    pub names: Vec<String>,
    pub places: Vec<Ident>,
    pub inplace: bool,
    pub inplace_function: bool,
    pub out: bool,
    pub exact_out: bool,
    /// Whether the Rust methods are left out of the documented API.
    pub hidden: bool,
    pub fields: Vec<String>,
    pub receiver: Receiver,
    /// Without the receiver.
    pub params: Vec<Param>,
}

impl Op {
    pub fn parse(mut function: ImplItemFn) -> syn::Result<Op> {
        let attributes = std::mem::take(&mut function.attrs);
        let (mut receiver, mut params, mut keyword_only) = (Receiver::None, Vec::new(), false);
        for input in &mut function.sig.inputs {
            match input {
                FnArg::Receiver(own) if own.mutability.is_some() => receiver = Receiver::Exclusive,
                FnArg::Receiver(_) => receiver = Receiver::Shared,
                FnArg::Typed(typed) => params.push(Param::parse(typed, &mut keyword_only)?),
            }
        }
        if receiver == Receiver::None && params.first().is_some_and(|first| is_named(&first.ty, "Operand")) {
            receiver = Receiver::Operand;
            params.remove(0);
        }
        let mut op = Op {
            names: vec![function.sig.ident.unraw().to_string()],
            function,
            docs: Vec::new(),
            places: Vec::new(),
            inplace: false,
            inplace_function: false,
            out: false,
            exact_out: false,
            hidden: false,
            fields: Vec::new(),
            receiver,
            params,
        };
        for attribute in attributes {
            match attribute.path().get_ident().map(Ident::to_string).as_deref() {
                Some("op") => op.read_flags(&attribute)?,
                Some("doc") => op.docs.push(attribute),
                _ => op.function.attrs.push(attribute),
            }
        }
        if op.docs.is_empty() {
            return Err(syn::Error::new_spanned(&op.function.sig.ident, "an op needs a doc comment"));
        }
        Ok(op)
    }

    fn read_flags(&mut self, attribute: &Attribute) -> syn::Result<()> {
        attribute.parse_nested_meta(|flag| {
            let word = flag.path.require_ident()?.to_string();
            match word.as_str() {
                "name" => self.names[0] = flag.value()?.parse::<LitStr>()?.value(),
                "alias" => self.names.push(flag.value()?.parse::<LitStr>()?.value()),
                "inplace" => self.inplace = true,
                "inplace_function" => (self.inplace, self.inplace_function) = (true, true),
                "out" => self.out = true,
                "exact_out" => (self.out, self.exact_out) = (true, true),
                "hidden" => self.hidden = true,
                "returns" => flag.parse_nested_meta(|field| {
                    self.fields.push(field.path.require_ident()?.to_string());
                    Ok(())
                })?,
                place if PLACES.contains(&place) => {
                    self.hidden |= place == "private";
                    self.places.push(format_ident!("{}", place.to_uppercase()));
                }
                _ => return Err(flag.error("unknown flag")),
            }
            Ok(())
        })
    }

    pub fn body_name(&self) -> Ident {
        format_ident!("run_{}", self.function.sig.ident.unraw())
    }

    pub fn body_signature(&self) -> TokenStream {
        let mut signature = self.function.sig.clone();
        signature.ident = self.body_name();
        for input in &mut signature.inputs {
            if let FnArg::Typed(typed) = input {
                *typed.pat = parse_quote!(_);
            }
        }
        signature.into_token_stream()
    }

    pub fn body(&self) -> TokenStream {
        let mut function = self.function.clone();
        function.sig.ident = self.body_name();
        function.into_token_stream()
    }

    /// The parameters that callers pass.
    pub fn passed(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(|param| param.role != Role::Dest)
    }

    /// Calls the body with `this` as the receiver, and the parameters from variables of their names.
    pub fn call(&self, this: TokenStream, in_place: bool) -> TokenStream {
        let dest = if in_place { quote!(InPlace) } else { quote!(New) };
        let arguments = self.params.iter().map(|Param { ident, role, .. }| match role {
            Role::Dest => quote!(::davy_core::Dest::#dest),
            _ => quote!(#ident),
        });
        let first = match self.receiver {
            Receiver::None => quote!(),
            Receiver::Operand => quote!(#this.into(),),
            Receiver::Shared | Receiver::Exclusive => quote!(#this,),
        };
        let name = self.body_name();
        let call = quote!(<::davy_core::Tensor as Bodies>::#name(#first #(#arguments),*));
        if in_place && self.params.iter().all(|param| param.role != Role::Dest) {
            return quote!(::davy_core::schema::update(#this, |#this| #call));
        }
        call
    }
}

impl Param {
    fn parse(typed: &mut PatType, keyword_only: &mut bool) -> syn::Result<Param> {
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(syn::Error::new_spanned(&typed.pat, "a parameter needs a plain name"));
        };
        let ty = (*typed.ty).clone();
        let (role, default) = match () {
            () if ["Operand", "Scalar", "Dim"].iter().any(|name| is_named(&ty, name)) => {
                (Role::Converted, None)
            }
            () if is_named(&ty, "Options") => (Role::Options, Some(parse_quote!(Default::default()))),
            () if is_named(&ty, "Dest") => (Role::Dest, None),
            () if is_named(&ty, "Option") => (Role::Plain, Some(parse_quote!(None))),
            () => (Role::Plain, None),
        };
        let ident = pattern.ident.clone();
        let mut param =
            Param { python_name: ident.unraw().to_string(), ident, ty, role, default, keyword_only: false };
        for attribute in std::mem::take(&mut typed.attrs) {
            match attribute.path().require_ident()?.to_string().as_str() {
                "default" => param.default = Some(attribute.parse_args()?),
                "required" => param.default = None,
                "keyword" => *keyword_only = true,
                "name" => param.python_name = attribute.parse_args::<LitStr>()?.value(),
                _ => return Err(syn::Error::new_spanned(attribute, "unknown attribute")),
            }
        }
        param.keyword_only = *keyword_only;
        Ok(param)
    }

    /// The default as a value of the parameter's type.
    pub fn default_value(&self) -> Option<TokenStream> {
        let default = self.default.as_ref()?;
        Some(if self.role == Role::Converted { quote!((#default).into()) } else { quote!(#default) })
    }
}

pub fn is_named(ty: &Type, name: &str) -> bool {
    matches!(ty, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == name))
}
